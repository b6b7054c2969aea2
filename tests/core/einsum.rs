//! Patterns beyond those of the conformance cases. Expected values are worked out as NumPy defines them.
use crate::assert_refused;
use shapewise::ops::{einsum, try_einsum};
use shapewise::prelude::*;

#[test]
fn ellipses_broadcast() {
    let dev = Cpu::default();
    let (one, two) = (dev.tensor([[1.0, 2.0]]).traced(), dev.tensor([[3.0, 4.0], [5.0, 6.0]]));
    let products: Tensor<Rank1<2>, f64, Cpu, Traced> = einsum!("...i,...i->...", &one, &two);
    assert_eq!(products.array(), [11.0, 17.0]);
    assert_eq!(products.sum().backward().get(&one).array(), [[8.0, 10.0]]);
    assert_eq!(einsum("...i,...i->...", (&two, &one)).to_vec(), [11.0, 17.0]);
    assert_eq!(einsum!("...i,...i->...", &dev.tensor([1.0, 2.0]), &two).array(), [11.0, 17.0]);
    let pairs = einsum!("...i,...i->...", &dev.tensor([[[1.0, 0.0]], [[0.0, 1.0]]]), &two);
    assert_eq!(pairs.array(), [[3.0, 5.0], [4.0, 6.0]]);
    assert_eq!(einsum("...i,...i->...", (&one, &dev.zeros_of::<_, f64>((0, 2)))).dims(), [0]);
    assert_refused(try_einsum("...i,...i->...", (&two, &dev.zeros_of::<_, f64>((3, 2)))), &["[2]", "[3]", "broadcast"]);
}

#[test]
fn an_ellipsis_may_stand_anywhere_and_the_result_may_be_left_out() {
    let dev = Cpu::default();
    let (x, v) = (dev.tensor([[1, 2, 3], [4, 5, 6]]), dev.tensor([1, 10]));
    assert_eq!(einsum!("i...,i->...", &x, &v).array(), [41, 52, 63]);
    assert_eq!(einsum!("i...->...i", &x).array(), [[1, 4], [2, 5], [3, 6]]);
    assert_eq!(einsum!("...i->i...", &x).array(), [[1, 4], [2, 5], [3, 6]]);
    assert_eq!(einsum!("i...j->j...i", &x).array(), [[1, 4], [2, 5], [3, 6]]);
    assert_eq!(einsum!("i,ij", &v, &x).array(), [41, 52, 63]);
    assert_eq!(einsum!("ji", &x).array(), [[1, 4], [2, 5], [3, 6]]);
    assert_eq!(einsum("ij,ij", (&x, &x)).to_vec(), [91]);
    assert_eq!(einsum("...i->...i", &x).to_vec(), x.to_vec());
    assert_eq!(einsum("ij->...j", &x).to_vec(), [5, 7, 9]);
}
