//! A program whose outputs replace its first inputs, as an optimizer's step does.
use super::MapKernel;
use super::map::backend_of;
use crate::device::{Array, ReduceOp, Source};
use crate::error::Result;
use smallvec::SmallVec;

/// An update whose memory is allocated, but which has written nothing yet. An optimizer prepares all of its updates
/// before it runs any, so that running out of memory cannot leave a step half done.
pub struct Update<'a> {
    kernel: MapKernel<'a>,
    targets: SmallVec<[&'a mut Array; 4]>,
    others: SmallVec<[Source<'a>; 10]>,
    /// One per target: the target itself where it can be overwritten, or else a new array.
    outputs: SmallVec<[Array; 4]>,
}

impl<'a> MapKernel<'a> {
    /// The program reads `targets` and then `others`, and has an output for each target.
    pub(crate) fn prepare_update(
        self,
        targets: impl IntoIterator<Item = &'a mut Array>,
        others: impl IntoIterator<Item = Source<'a>>,
    ) -> Result<Update<'a>> {
        let (mut targets, mut outputs) = (SmallVec::<[_; 4]>::from_iter(targets), SmallVec::new());
        for (i, target) in targets.iter_mut().enumerate() {
            let kind = target.kind();
            outputs.push(if target.is_overwritable(self.dims, kind) && self.program.may_overwrite(i) {
                target.clone()
            } else {
                self.new_output(target.backend(), &[Source::Array(target)], self.dims, kind)?
            });
        }
        let others = SmallVec::<[_; 10]>::from_iter(others);
        let arrays = others.iter().filter_map(|other| if let Source::Array(x) = other { Some(*x) } else { None });
        targets[0].backend().require_reachable(self.op, arrays.chain(&outputs))?;
        Ok(Update { kernel: self, targets, others, outputs })
    }
}

impl Update<'_> {
    pub(crate) fn run(self) -> Result<()> {
        let Self { kernel, targets, others, outputs } = self;
        {
            let inputs: SmallVec<[_; 14]> =
                targets.iter().map(|target| Source::Array(target)).chain(others.iter().copied()).collect();
            // SAFETY: each output is dense. It is new, or else it is a target whose only holder has been borrowed
            // exclusively since `prepare_update`, and which the program reads no later than it writes it.
            unsafe { kernel.write(backend_of(&inputs), &inputs, outputs[0].len(), &outputs, ReduceOp::Sum)? };
        }
        targets.into_iter().zip(outputs).for_each(|(target, new)| *target = new);
        Ok(())
    }
}
