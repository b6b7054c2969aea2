//! Tensors and the types of the standard library and of other crates. A tensor made from one is on `Cpu::default()`.
#[cfg(feature = "nalgebra")]
mod nalgebra;
#[cfg(feature = "ndarray")]
mod ndarray;
#[cfg(feature = "serde")]
mod serde;
#[cfg(feature = "serde")]
mod serde_element;
mod standard;
