//! Classifies an image with ResNet-18. Standard output is five lines of `index probability`, likeliest first.
use clap::Parser;
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};
use models::hub::ModelFiles;
use models::resnet::{Batch, Class, Config, Height, Maps, ResNet18, Width};
use models::settings::Settings;
use models::{Result, in_file, program};
use shapewise::ops::Order;
use shapewise::prelude::*;
use std::io::{self, Write};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;
use zune_jpeg::zune_core::{bytestream::ZCursor, options::DecoderOptions};
use zune_jpeg::{JpegDecoder, errors::DecodeErrors};

/// Prints the five likeliest classes of an image, each as its index and its probability.
#[derive(Parser)]
#[command(name = "classify")]
struct Args {
    /// A JPEG, PNG, WebP, GIF, TIFF, BMP or PNM file
    image: PathBuf,
    /// A timm ResNet-18 on the Hugging Face hub, or a folder with its files
    #[arg(long, value_name = "NAME_OR_DIR", default_value = "timm/resnet18.a1_in1k")]
    model: String,
}

/// timm's preparation of an image for evaluation.
struct Preprocessing {
    /// Channels, height and width.
    input_size: [NonZero<u32>; 3],
    interpolation: Interpolation,
    /// The share of the resized image that is kept.
    crop_pct: f64,
    crop_mode: CropMode,
    mean: [f32; 3],
    std: [f32; 3],
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum Interpolation {
    Bilinear,
    Bicubic,
    Lanczos,
}

#[derive(PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
enum CropMode {
    /// The image keeps its proportions.
    Center,
    Squash,
}

/// A thin enough strip would fill the memory once its short side is enlarged.
const MAX_RESIZED_PIXELS: f64 = 5e7;

impl Preprocessing {
    /// What is not set has timm's default.
    fn new(mut settings: Settings) -> Result<Self> {
        let default_size = [3, 224, 224].map(|size| NonZero::new(size).expect("it is not 0"));
        let preprocessing = Self {
            input_size: settings.take("input_size")?.unwrap_or(default_size),
            interpolation: settings.take("interpolation")?.unwrap_or(Interpolation::Bicubic),
            crop_pct: settings.take("crop_pct")?.unwrap_or(0.875),
            crop_mode: settings.take("crop_mode")?.unwrap_or(CropMode::Center),
            mean: settings.take("mean")?.unwrap_or([0.485, 0.456, 0.406]),
            std: settings.take("std")?.unwrap_or([0.229, 0.224, 0.225]),
        };
        match preprocessing.input_size[0].get() {
            3 => settings.finish().map(|()| preprocessing),
            channels => Err(settings.error(format!("input_size has {channels} channels, and only 3 are supported"))),
        }
    }

    /// The size from which the middle is cut.
    fn resized(&self, image: &RgbImage, kept: [u32; 2]) -> Result<[u32; 2]> {
        if !(self.crop_pct > 0.0 && self.crop_pct <= 1.0) {
            return Err(format!("the model's crop_pct is {}; it must be above 0 and at most 1", self.crop_pct).into());
        }
        let (own, least) = (
            [image.width(), image.height()].map(f64::from),
            kept.map(|side| (f64::from(side) / self.crop_pct).floor()),
        );
        let tight = usize::from(own[1] * least[0] < own[0] * least[1]);
        let size = if self.crop_mode == CropMode::Squash {
            least
        } else {
            own.map(|side| (least[tight] * side / own[tight]).floor())
        };
        if size[0] * size[1] > MAX_RESIZED_PIXELS {
            return Err(
                format!("an image of {} x {} pixels is too thin to classify; crop it first", own[0], own[1]).into()
            );
        }
        Ok(size.map(|side| side as u32))
    }

    fn apply(&self, dev: &Cpu, image: &RgbImage) -> Result<Maps<3, Cpu>> {
        let [_, height, width] = self.input_size.map(NonZero::get);
        let [full_width, full_height] = self.resized(image, [width, height])?;
        let filter = match self.interpolation {
            Interpolation::Bilinear => FilterType::Triangle,
            Interpolation::Bicubic => FilterType::CatmullRom,
            Interpolation::Lanczos => FilterType::Lanczos3,
        };
        // As Pillow does: the width first, with the pixels rounded in between.
        let image = imageops::resize(
            &imageops::resize(image, full_width, image.height(), filter),
            full_width,
            full_height,
            filter,
        );
        let margin = |full: u32, kept: u32| (f64::from(full - kept) / 2.0).round_ties_even() as u32;
        let middle = imageops::crop_imm(&image, margin(full_width, width), margin(full_height, height), width, height);

        let shape = (Batch(1), Height(height as usize), Width(width as usize), Const::<3>);
        let pixels = dev.tensor_from_vec(middle.to_image().into_raw(), shape).to_dtype::<f32>() / 255.0;
        Ok(rearrange!("b h w c -> b c h w", (pixels - dev.tensor(self.mean)) / dev.tensor(self.std)))
    }
}

/// `image` fills the rest of such a JPEG with gray, and says nothing.
fn is_cut_short(jpeg: &[u8]) -> bool {
    let mut strict = JpegDecoder::new_with_options(ZCursor::new(jpeg), DecoderOptions::default().set_strict_mode(true));
    matches!(strict.decode(), Err(DecodeErrors::ExhaustedData | DecodeErrors::IoErrors(_)))
}

/// The image as a viewer shows it, whatever its file is named.
fn read_image(path: &Path) -> Result<RgbImage> {
    let bytes = std::fs::read(path).map_err(in_file(path))?;
    let format = image::guess_format(&bytes).map_err(|_| in_file(path)("this is not an image of a known format"))?;
    if format == ImageFormat::Jpeg && is_cut_short(&bytes) {
        return Err(in_file(path)("the image is cut short"));
    }
    let reader = ImageReader::with_format(io::Cursor::new(bytes), format);
    let decode = || -> image::ImageResult<RgbImage> {
        let mut decoder = reader.into_decoder()?;
        let orientation = decoder.orientation()?;
        image::Limits::default().reserve(decoder.total_bytes())?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);
        Ok(image.into_rgb8())
    };
    match decode() {
        Ok(image) if image.is_empty() => Err(in_file(path)("the image has no pixels")),
        decoded => decoded.map_err(|error| in_file(path)(format!("this cannot be read as an image: {error}"))),
    }
}

fn run(args: Args) -> Result<()> {
    let (dev, image) = (Cpu::builder().build()?, read_image(&args.image)?);
    let files = ModelFiles::open(&args.model)?;
    let pixels = Preprocessing::new(Config::read(files.folder())?.preprocessing)?.apply(&dev, &image)?;

    let model = ResNet18::load(&dev, files.with_weights()?)?;
    let start = Instant::now();
    let probabilities = model.logits(&pixels).softmax_over(Class).select_over(Batch, 0);
    eprintln!("classified in {} ms", start.elapsed().as_millis());
    let (best, classes) = probabilities.topk(Class, probabilities.len().min(5), Order::Descending);
    for (class, probability) in classes.to_vec().into_iter().zip(best.to_vec()) {
        writeln!(io::stdout(), "{class} {probability:.6}")?;
    }
    Ok(())
}

fn main() -> ExitCode {
    program::exit_code(run(Args::parse()))
}

#[test]
fn the_short_side_is_resized_as_by_timm() {
    let preprocessing = Preprocessing { crop_pct: 0.95, ..Preprocessing::new(Settings::default()).unwrap() };
    let resized = |width, height| preprocessing.resized(&RgbImage::new(width, height), [224, 224]).ok();
    assert_eq!([resized(640, 427), resized(40, 61), resized(1, 1)], [[352, 235], [235, 358], [235, 235]].map(Some));
    assert_eq!(resized(1, 9000), None);
}
