//! ResNet-50 with every size in its type. The compiler follows an image through all 53 convolutions.
use shapewise::nn::{BatchNorm, Conv, Linear, MaxPool, Relu};
use shapewise::prelude::*;
use shapewise::shape::Filters;

dims!(Batch, Class = 1000);

type Normed<const I: usize, const O: usize, W> = (Conv<Const<I>, Const<O>, W>, BatchNorm<Const<O>>);

fn normed<const I: usize, const O: usize, W>(dev: &Cpu) -> Normed<I, O, W>
where
    W: Filters<Const<I>, Const<O>> + Default,
{
    (Conv::new(dev, Const, Const, W::default()).without_bias(), BatchNorm::new(dev, Const))
}

/// From `I` channels through `M` to `O`, with stride `S`.
type Bottleneck<const I: usize, const M: usize, const O: usize, const S: usize> =
    (Normed<I, M, Window2<1, 1>>, Relu, Normed<M, M, Window2<3, S, 1>>, Relu, Normed<M, O, Window2<1, 1>>);

fn bottleneck<const I: usize, const M: usize, const O: usize, const S: usize>(dev: &Cpu) -> Bottleneck<I, M, O, S> {
    (normed(dev), Relu, normed(dev), Relu, normed(dev))
}

/// A block that changes the sizes, with its shortcut, and then `N` that keep them.
#[derive(Module)]
struct Stage<const I: usize, const M: usize, const O: usize, const S: usize, const N: usize> {
    first: Bottleneck<I, M, O, S>,
    shortcut: Normed<I, O, Window2<1, S>>,
    rest: [Bottleneck<O, M, O, 1>; N],
}

impl<const I: usize, const M: usize, const O: usize, const S: usize, const N: usize> Stage<I, M, O, S, N> {
    fn new(dev: &Cpu) -> Self {
        Self { first: bottleneck(dev), shortcut: normed(dev), rest: [(); N].map(|()| bottleneck(dev)) }
    }
}

#[derive(Module)]
struct ResNet50 {
    stem: (Normed<3, 64, Window2<7, 2, 3>>, Relu, MaxPool<Window2<3, 2, 1>>),
    stages: (
        Stage<64, 64, 256, 1, 2>,
        Stage<256, 128, 512, 2, 3>,
        Stage<512, 256, 1024, 2, 5>,
        Stage<1024, 512, 2048, 2, 2>,
    ),
    head: Linear<Const<2048>, Class>,
}

/// A function would need a bound for each size that it computes. Here they are inferred.
macro_rules! through {
    ($stage:expr, $x:expr) => {{
        let x = $x;
        let x = ($stage.first.forward(&x) + $stage.shortcut.forward(&x)).relu();
        $stage.rest.iter().fold(x, |x, block| (block.forward(&x) + x).relu())
    }};
}

impl ResNet50 {
    fn new(dev: &Cpu) -> Self {
        Self {
            stem: (normed(dev), Relu, MaxPool::default()),
            stages: (Stage::new(dev), Stage::new(dev), Stage::new(dev), Stage::new(dev)),
            head: Linear::new(dev, Const, Class),
        }
    }

    fn logits(&self, images: &Tensor<(Batch, Const<3>, Const<224>, Const<224>)>) -> Tensor<(Batch, Class)> {
        let (a, b, c, d) = &self.stages;
        let x: Tensor<(Batch, Const<2048>, Const<7>, Const<7>)> =
            through!(d, through!(c, through!(b, through!(a, self.stem.forward(images)))));
        self.head.forward(x.mean_over(At::<2>..))
    }
}

#[test]
fn resnet_50_has_its_published_size() {
    let dev = Cpu::default();
    let mut model = ResNet50::new(&dev);
    assert_eq!(model.parameter_count(), 25_557_032);
    model.eval();
    assert_eq!(model.logits(&dev.zeros_of((Batch(0), Const, Const, Const))).shape(), (Batch(0), Class));
}
