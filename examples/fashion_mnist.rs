//! Trains a small convolutional network on Fashion-MNIST (Zalando Research, MIT license).
mod common;
#[path = "common/target.rs"]
mod target;

use clap::Parser;
use common::Result;
use flate2::read::GzDecoder;
use shapewise::nn::{Batches, Conv, Linear, MaxPool, Relu};
use shapewise::optim::{Adam, Snapshot};
use shapewise::prelude::*;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// Trains a convolutional network on Fashion-MNIST, with a checkpoint after each epoch.
#[derive(Parser)]
struct Args {
    /// The folder with the four files `*-ubyte.gz`, which may also be unpacked
    #[arg(long, value_name = "DIR", default_value = "/usr/share/datasets/fashion-mnist")]
    data: PathBuf,
    /// The epochs in all, those before a resume included
    #[arg(long, value_name = "N", default_value_t = 3)]
    epochs: usize,
    /// Where the run is saved
    #[arg(long, value_name = "FILE", default_value = "fashion_mnist.safetensors")]
    checkpoint: PathBuf,
    /// Go on from the checkpoint
    #[arg(long)]
    resume: bool,
    /// Where to train
    #[arg(long, value_enum, default_value_t = target::Target::Cpu)]
    device: target::Target,
}

dims!(Sample, Batch, Class = 10);

type Images<N, D> = Tensor<(N, Const<1>, Const<28>, Const<28>), u8, D>;
type Labels<N, D> = Tensor<(N,), i64, D>;
/// A kernel of 3 x 3 with stride 1 and padding 1, which keeps the height and width.
type Same = Window2<3, 1, 1>;

#[derive(Module)]
struct Network<D> {
    conv1: Conv<Const<1>, Const<16>, Same, f32, D>,
    conv2: Conv<Const<16>, Const<32>, Same, f32, D>,
    // The compiler follows the images through both poolings, and refuses any other number here.
    hidden: Linear<Const<{ 32 * 7 * 7 }>, Const<128>, f32, D>,
    output: Linear<Const<128>, Class, f32, D>,
}

impl<D: Device> Network<D> {
    fn new(dev: &D) -> Self {
        Self {
            conv1: Conv::new(dev, Const, Const, Same::default()),
            conv2: Conv::new(dev, Const, Const, Same::default()),
            hidden: Linear::new(dev, Const, Const),
            output: Linear::new(dev, Const, Class),
        }
    }

    fn logits(&self, images: &Images<Batch, D>) -> Tensor<(Batch, Class), f32, D> {
        // The mean and the standard deviation of the training set's pixels.
        let (mean, spread) = (72.9, 90.0);
        let shrink = (Relu, MaxPool(Window2::<2, 2>::default()));
        let x = shrink.forward(self.conv1.forward((images - mean) / spread));
        let x = shrink.forward(self.conv2.forward(x));
        self.output.forward(self.hidden.forward(x.flatten_over(At::<1>..)).relu())
    }
}

/// An IDX file of bytes: a code, the rank, each size in four big-endian bytes, and the data.
fn read_idx<S: Shape, D: Device>(dev: &D, folder: &Path, name: &str) -> Result<Tensor<S, u8, D>> {
    let (packed, plain) = (folder.join(format!("{name}.gz")), folder.join(name));
    let read = |mut file: Box<dyn Read>| -> Result<_> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let [0, 0, 8, rank, rest @ ..] = &bytes[..] else { return Err("it is not an IDX file of bytes".into()) };
        let (sizes, data) = rest.split_at_checked(4 * usize::from(*rank)).ok_or("it ends early")?;
        let sizes: Vec<_> = sizes.as_chunks().0.iter().map(|&size| u32::from_be_bytes(size) as usize).collect();
        Ok(dev.try_tensor_from_slice(data, DynShape::try_new(&sizes)?)?.try_with_shape()?)
    };
    let (path, tensor) = match (File::open(&packed), File::open(&plain)) {
        (Ok(file), _) => (packed, read(Box::new(GzDecoder::new(file)))),
        (_, Ok(file)) => (plain, read(Box::new(file))),
        (Err(error), _) => {
            let advice = "Install the data with `apt-get install dataset-fashion-mnist`, or download the four files from\n\
                https://github.com/zalandoresearch/fashion-mnist and give their folder with --data.";
            return Err(format!("{}: {error}\n{advice}", packed.display()).into());
        }
    };
    tensor.map_err(|error| format!("{}: {error}", path.display()).into())
}

fn load<D: Device>(dev: &D, folder: &Path, part: &str) -> Result<(Images<Sample, D>, Labels<Sample, D>)> {
    let images: Tensor<(Sample, Const<28>, Const<28>), u8, D> =
        read_idx(dev, folder, &format!("{part}-images-idx3-ubyte"))?;
    let labels: Tensor<(Sample,), u8, D> = read_idx(dev, folder, &format!("{part}-labels-idx1-ubyte"))?;
    let samples = images.dim(Sample);
    if labels.is_empty() || labels.dim(Sample) != samples || labels.max().item() > 9 {
        return Err(
            format!("the {part} files need one label from 0 to 9 for each of their {} images", samples.0).into()
        );
    }
    Ok((images.view((samples, Const::<1>, Const::<28>, Const::<28>)), labels.to_dtype()))
}

fn run<D: Device>(dev: &D, args: &Args) -> Result<()> {
    let ((images, labels), (test_images, test_labels)) =
        (load(dev, &args.data, "train")?, load(dev, &args.data, "t10k")?);
    let (mut network, mut adam, mut done) = (Network::new(dev), Adam::new(1e-3), 0);
    if args.resume {
        let snapshot = Snapshot::load(&args.checkpoint)?;
        snapshot.restore(dev, &mut network, &mut adam)?;
        done = snapshot.note("epochs")?;
    }
    for epoch in done + 1..=args.epochs {
        let (batches, mut total) = (Batches::shuffled((&images, &labels), 64).named(Batch), 0.0);
        let bar = common::progress(batches.len()).with_message(format!("epoch {epoch}"));
        for (images, labels) in bar.wrap_iter(batches) {
            let (loss, gradients) = network.value_and_grad(|network| network.logits(&images).cross_entropy(&labels));
            total += f64::from(loss.item()) * labels.len() as f64;
            adam.step(&mut network, &gradients);
        }
        Snapshot::of(dev, &network, &adam)?.with_note("epochs", epoch).save(&args.checkpoint)?;
        println!("epoch {epoch}: loss {:.4}", total / labels.len() as f64);
    }
    let right =
        |(images, labels): (_, Labels<Batch, D>)| network.logits(&images).argmax_over(Class).equal(labels).sum().item();
    let right: i64 = Batches::new((&test_images, &test_labels), 100).named(Batch).map(right).sum();
    println!("test accuracy: {:.3}", right as f64 / test_labels.len() as f64);
    Ok(())
}

fn main() -> std::process::ExitCode {
    let args = Args::parse();
    common::report(target::on_device!(args.device, |dev| run(dev, &args)))
}
