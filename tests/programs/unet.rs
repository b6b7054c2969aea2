//! A small U-Net learns to mark the discs in noisy images, and to leave the thin lines, which are as bright.
use shapewise::nn::{Conv, DataLoader, Dataset, GroupNorm, MaxPool, ResizeOptions, Silu, Upsample};
use shapewise::optim::Adam;
use shapewise::prelude::*;

dims!(Batch);

const SIDE: usize = 12;

type Images = Tensor<(Batch, Const<1>, Const<SIDE>, Const<SIDE>)>;
type Block<const I: usize, const O: usize> = (Conv<Const<I>, Const<O>, Window2<3, 1, 1>>, GroupNorm<Const<O>>, Silu);

#[derive(Module)]
struct UNet {
    down: Block<1, 4>,
    bottom: Block<4, 8>,
    up: Block<12, 4>,
    head: Conv<Const<4>, Const<1>, Window2<1, 1>>,
}

fn block<const I: usize, const O: usize>(dev: &Cpu) -> Block<I, O> {
    (Conv::new(dev, Const, Const, Window::default()), GroupNorm::new(dev, 2, Const), Silu)
}

impl UNet {
    fn new(dev: &Cpu) -> Self {
        Self {
            down: block(dev),
            bottom: block(dev),
            up: block(dev),
            head: Conv::new(dev, Const, Const, Window::default()),
        }
    }

    fn logits(&self, images: &Images) -> Images {
        let fine = self.down.forward(images);
        let coarse = self.bottom.forward(MaxPool(Window2::<2, 2>::default()).forward(&fine));
        let both = Upsample(Const::<2>, ResizeOptions::linear()).forward(coarse).cat(At::<1>, &fine);
        self.head.forward(self.up.forward(both))
    }
}

/// Each sample is drawn from its own seed.
struct Discs {
    seeds: std::ops::Range<usize>,
}

impl Dataset for Discs {
    type Sample = (Tensor<Rank3<1, SIDE, SIDE>>, Tensor<Rank3<1, SIDE, SIDE>>);

    fn len(&self) -> usize {
        self.seeds.len()
    }

    fn sample(&self, index: usize) -> shapewise::Result<Self::Sample> {
        let dev = Cpu::seeded((self.seeds.start + index) as u64);
        let [x, y, line] = dev.randint_of((Const::<3>,), 2..SIDE as i64 - 2).array();
        let pixels = || (0..SIDE as i64).flat_map(|row| (0..SIDE as i64).map(move |col| (row, col)));
        let drawn = |is_set: &dyn Fn(i64, i64) -> bool| -> Tensor<Rank3<1, SIDE, SIDE>> {
            dev.tensor_from_vec(pixels().map(|(row, col)| f32::from(is_set(row, col))).collect(), Default::default())
        };
        let disc = drawn(&|row, col| (row - y).pow(2) + (col - x).pow(2) <= 8);
        let noise = dev.normal::<Rank3<1, SIDE, SIDE>, f32>() * 0.2;
        Ok((disc.maximum(drawn(&|row, _| row == line)) + noise, disc))
    }
}

fn intersection_over_union(found: &Images, masks: &Images) -> f32 {
    (found * masks).sum().item() / found.maximum(masks).sum().item()
}

#[test]
fn it_learns_what_no_threshold_can() -> Result<(), Error> {
    let dev = Cpu::seeded(1);
    let (mut model, mut adam) = (UNet::new(&dev), Adam::new(0.03));
    for batch in DataLoader::new(&dev, Discs { seeds: 0..200 }, 4).shuffled().batches() {
        let (images, masks) = batch?;
        let gradients = model.grad(|model| model.logits(&images.with_shape()).bce_with_logits(&masks));
        adam.step(&mut model, &gradients);
    }

    let (images, masks) = DataLoader::new(&dev, Discs { seeds: 1000..1016 }, 16).batches().next().unwrap()?;
    let (images, masks): (Images, Images) = (images.with_shape(), masks.with_shape());
    let by_threshold = intersection_over_union(&images.greater(0.5).to_dtype(), &masks);
    let by_model = intersection_over_union(&model.logits(&images).greater(0).to_dtype(), &masks);
    assert!(by_threshold < 0.75 && by_model > 0.85, "{by_model} by the model, and {by_threshold} by a threshold");
    Ok(())
}
