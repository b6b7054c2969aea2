//! shapewise in five minutes. Run it with `cargo run --example tour`.
use shapewise::prelude::*;

fn main() -> Result<(), Error> {
    let dev = Cpu::default();

    // A shape is part of a tensor's type, and so is the shape that two tensors broadcast to.
    let table: Tensor<Rank2<2, 3>> = dev.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]);
    let row = dev.tensor([1.0f32, 0.0, -1.0]);
    println!("table * row =\n{}\n", &table * &row);
    // This does not compile: cannot broadcast shape `(Const<2>, Const<3>)` with shape `(Const<3>, Const<2>)`.
    // let _ = &table * table.t();

    // A size that is known only at run time is a `usize`. It is checked then, and every op has a `try_` form.
    let batch: Tensor<(usize, Const<3>)> = dev.ones_of((4, Const));
    println!("{}\n", batch.try_add(&table).unwrap_err());

    // Element types promote. `/` is true division, and a scalar never widens a tensor.
    let halves: Tensor<_, f32> = dev.tensor([1i32, 2, 3]) / 2;
    let small: Tensor<_, f16> = halves.to_dtype::<f16>() * 0.5;
    println!("{halves} {small}\n");

    // A reduction names its axis in the type. A `_keep` form leaves it in place, ready to broadcast.
    let centered = &table - table.mean_keep::<1>();
    println!("row sums {}, centered\n{centered}\n", table.sum_axis::<1>());

    // Views share storage, yet tensors are values: a write never shows through another one.
    let (mut square, corner) = (table.matmul(&table.t()), table.slice((..1, 1..)));
    square += square.t();
    println!("corner {corner}, square\n{square}\n");

    // `traced` makes a leaf, and `backward` gives the gradient of a scalar by every leaf.
    let x = dev.tensor([1.0f32, 2.0, 3.0]).traced();
    let loss = (&x * &row).square().sum();
    println!("loss {loss}, gradient {}\n", loss.backward().get(&x));

    // `fuse` runs a formula in one pass over memory, and its gradient in one more.
    let y = fuse((&x, &table), |(x, t)| (x * t + 1.0).sqrt());
    println!("fused\n{y:.2}\n");

    // Derivatives nest, to any order.
    println!("Hessian of a product\n{}\n", hessian(&x.detach(), |x| x.prod()));

    // A function can be generic over all four parameters, with no where-clause.
    println!("unit rows\n{:.2}\n", unit_rows(&table));

    // Files are NumPy's, and a load checks the shape and the element type. `save_npy` and `load_npy` take a path.
    let mut file = Vec::new();
    table.t().write_npy(&mut file)?;
    let loaded: Tensor<Rank2<3, 2>> =
        shapewise::io::AnyTensor::read_npy(&dev, std::io::Cursor::new(file))?.downcast()?;
    println!("loaded\n{loaded}");
    Ok(())
}

fn unit_rows<S: Axis<-1>, E: Float, D: Device, T: Tape>(x: &Tensor<S, E, D, T>) -> Tensor<S, E, D, T> {
    x / x.norm_keep::<-1>()
}
