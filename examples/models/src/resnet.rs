//! ResNet-18, as timm/resnet18.a1_in1k has it, for images of any size.
use crate::settings::Settings;
use crate::{Result, load_weights};
use serde_json::json;
use shapewise::io::Checkpoint;
use shapewise::nn::{BatchNorm, Conv, Linear, MaxPool};
use shapewise::prelude::*;
use shapewise::shape::Slide;
use std::path::Path;

dims!(pub Batch, pub Height, pub Width, pub Class);

pub type Maps<const C: usize, D> = Tensor<(Batch, Const<C>, Height, Width), f32, D>;

pub struct Config {
    num_classes: usize,
    /// What is left of `pretrained_cfg`: how an image is prepared.
    pub preprocessing: Settings,
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let mut file = Settings::of_architecture(&folder.join("config.json"), "resnet18")?;
        let (mut arguments, mut pretrained) = (file.section("model_args")?, file.section("pretrained_cfg")?);
        let num_classes =
            arguments.take("num_classes")?.or(file.take("num_classes")?).or(pretrained.take("num_classes")?);
        file.only(json!({ "global_pool": "avg" }))?;
        file.no_effect("num_features label_names label_descriptions");
        file.finish()?;

        arguments.only(json!({
            "in_chans": 3, "output_stride": 32, "global_pool": "avg", "layers": [2, 2, 2, 2], "cardinality": 1,
            "channels": [64, 128, 256, 512], "base_width": 64, "stem_width": 64, "stem_type": "", "avg_down": false,
            "replace_stem_pool": false, "block_reduce_first": 1, "down_kernel_size": 1, "act_layer": "relu",
        }))?;
        arguments.no_effect("drop_rate drop_path_rate drop_block_rate zero_init_last");
        arguments.finish()?;

        pretrained.only(json!({ "custom_load": false, "label_offset": 0 }))?;
        // timm uses the sizes for testing only when it is asked to.
        pretrained.no_effect(
            "tag architecture source url file hf_hub_id first_conv classifier pool_size fixed_input_size min_input_size \
             test_input_size test_crop_pct test_pool_size label_names label_descriptions license description notes \
             origin_url paper_name paper_ids",
        );
        Ok(Self { num_classes: num_classes.unwrap_or(1000), preprocessing: pretrained })
    }
}

/// From `I` channels to `O`, with stride `S`.
#[derive(Module)]
struct Block<const I: usize, const O: usize, const S: usize, D> {
    conv1: Conv<Const<I>, Const<O>, Window2<3, S, 1>, f32, D>,
    bn1: BatchNorm<Const<O>, f32, D>,
    conv2: Conv<Const<O>, Const<O>, Window2<3, 1, 1>, f32, D>,
    bn2: BatchNorm<Const<O>, f32, D>,
}

type Downsample<const I: usize, const O: usize, D> =
    (Conv<Const<I>, Const<O>, Window2<1, 2>, f32, D>, BatchNorm<Const<O>, f32, D>);

/// Two blocks that double the channels, and halve the height and width.
#[derive(Module)]
struct Stage<const I: usize, const O: usize, D> {
    #[module(rename = "0")]
    first: Block<I, O, 2, D>,
    #[module(rename = "0.downsample")]
    shortcut: Downsample<I, O, D>,
    #[module(rename = "1")]
    second: Block<O, O, 1, D>,
}

#[derive(Module)]
pub struct ResNet18<D = Cpu> {
    conv1: Conv<Const<3>, Const<64>, Window2<7, 2, 3>, f32, D>,
    bn1: BatchNorm<Const<64>, f32, D>,
    layer1: [Block<64, 64, 1, D>; 2],
    layer2: Stage<64, 128, D>,
    layer3: Stage<128, 256, D>,
    layer4: Stage<256, 512, D>,
    fc: Linear<Const<512>, Class, f32, D>,
}

impl<const I: usize, const O: usize, const S: usize, D: Device> Block<I, O, S, D>
where
    (Batch, Const<I>, Height, Width):
        Slide<Window2<3, S, 1>, Output<Const<O>> = (Batch, Const<O>, Height, Width)> + Axis<1, Dim = Const<I>>,
{
    fn new(dev: &D) -> Self {
        Self {
            conv1: Conv::new(dev, Const, Const, Window::default()).without_bias(),
            bn1: BatchNorm::new(dev, Const),
            conv2: Conv::new(dev, Const, Const, Window::default()).without_bias(),
            bn2: BatchNorm::new(dev, Const),
        }
    }

    fn apply(&self, x: &Maps<I, D>, shortcut: &Maps<O, D>) -> Maps<O, D> {
        let y = self.bn1.forward(self.conv1.forward(x)).relu();
        (self.bn2.forward(self.conv2.forward(y)) + shortcut).relu()
    }
}

impl<const I: usize, const O: usize, D: Device> Stage<I, O, D> {
    fn new(dev: &D) -> Self {
        let shortcut = (Conv::new(dev, Const, Const, Window::default()).without_bias(), BatchNorm::new(dev, Const));
        Self { first: Block::new(dev), shortcut, second: Block::new(dev) }
    }

    fn apply(&self, x: &Maps<I, D>) -> Maps<O, D> {
        let y = self.first.apply(x, &self.shortcut.forward(x));
        self.second.apply(&y, &y)
    }
}

impl<D: Device> ResNet18<D> {
    /// The model, in evaluation mode.
    pub fn load(dev: &D, folder: &Path) -> Result<Self> {
        let config = Config::read(folder)?;
        let mut model = Self {
            conv1: Conv::new(dev, Const, Const, Window::default()).without_bias(),
            bn1: BatchNorm::new(dev, Const),
            layer1: [Block::new(dev), Block::new(dev)],
            layer2: Stage::new(dev),
            layer3: Stage::new(dev),
            layer4: Stage::new(dev),
            fc: Linear::new(dev, Const, Class(config.num_classes)),
        };
        load_weights(&mut model, &Checkpoint::open(folder)?)?;
        model.eval();
        Ok(model)
    }

    pub fn logits(&self, images: &Maps<3, D>) -> Tensor<(Batch, Class), f32, D> {
        let x = MaxPool(Window2::<3, 2, 1>::default()).forward(self.bn1.forward(self.conv1.forward(images)).relu());
        let x = self.layer1.iter().fold(x, |x, block| block.apply(&x, &x));
        self.fc.forward(self.layer4.apply(&self.layer3.apply(&self.layer2.apply(&x))).mean_over((Height, Width)))
    }
}
