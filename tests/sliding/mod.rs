//! How a window moves over an image, as plain numbers that a reference loop can read.
use shapewise::prelude::*;
use shapewise::shape::Grouped;

/// Each pair is `[height, width]`.
#[derive(Clone, Copy)]
pub struct Sliding {
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
    pub groups: usize,
}

impl Sliding {
    pub fn padded(padding: [usize; 2]) -> Self {
        Self { stride: [1; 2], padding, dilation: [1; 2], groups: 1 }
    }

    pub fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    pub fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    pub fn window(self, kernel: [usize; 2]) -> Grouped<DynWindow, usize> {
        let [kernel, stride, padding, dilation] =
            [kernel, self.stride, self.padding, self.dilation].map(|pair| DynShape::new(&pair));
        Window::new(kernel, stride).padding(padding).dilation(dilation).groups(self.groups)
    }
}
