//! The handwritten digits. `../data/README.md` credits them.
use crate::common::Result;
use shapewise::io::NamedTensors;
use shapewise::prelude::*;
use std::io::Cursor;
use std::path::PathBuf;

pub struct Digits<D> {
    pub images: Tensor<(usize, Const<64>), f32, D>,
    pub labels: Tensor<(usize,), i64, D>,
}

impl<D: Device> Digits<D> {
    /// From an npz file, or else the built-in one.
    pub fn load(dev: &D, path: Option<&PathBuf>) -> Result<Self> {
        let file = match path {
            Some(path) => NamedTensors::load_npz(dev, path)?,
            None => NamedTensors::read_npz(dev, Cursor::new(include_bytes!("../data/digits.npz")))?,
        };
        let images: Tensor<(usize, Const<8>, Const<8>), f32, D> = file.get_converted("images")?;
        let labels: Tensor<(usize,), f32, D> = file.get_converted("labels")?;
        let count = images.shape().0;
        if labels.len() != count || count < 5 {
            return Err(format!(
                "there are {count} images and {} labels; it takes as many of each, and 5 or more",
                labels.len()
            )
            .into());
        }
        if labels != labels.round().clamp(0, 9) || !images.is_finite().all().item() {
            return Err("each label must be a whole number from 0 to 9, and each pixel finite".into());
        }
        Ok(Self { images: images.reshape_to((count, Const)) / 16, labels: labels.to_dtype() })
    }

    /// Those to train on, and every fifth one to test on.
    pub fn split(&self) -> (Self, Self) {
        (self.filter(|row| row % 5 != 4), self.filter(|row| row % 5 == 4))
    }

    fn filter(&self, keep: impl Fn(&i64) -> bool) -> Self {
        let rows: Vec<i64> = (0..self.labels.len() as i64).filter(keep).collect();
        let rows = self.labels.device().tensor_from_slice(&rows, (rows.len(),));
        Self { images: self.images.index_select::<0, _>(&rows), labels: self.labels.index_select::<0, _>(&rows) }
    }
}
