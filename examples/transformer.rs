//! A small transformer learns to sort digits. Every size of every tensor is a constant or has a name.
use shapewise::nn::{Embedding, Gelu, LayerNorm, Linear};
use shapewise::optim::Adam;
use shapewise::prelude::*;
use shapewise::shape::DividedBy;

dims!(Batch, Time, Digit = 10, Width = 48, Head = 4, Hidden = 96);

const LENGTH: Time = Time(6);

/// Attention and a feed-forward network, for any width `W` that the `H` heads divide.
#[derive(Module)]
struct Block<W, H> {
    heads: H,
    attention_norm: LayerNorm<W>,
    projections: [Linear<W, W>; 3],
    merge: Linear<W, W>,
    feed_forward: (LayerNorm<W>, Linear<W, Hidden>, Gelu, Linear<Hidden, W>),
}

impl<W: DividedBy<H>, H: Dim> Block<W, H> {
    fn new(dev: &Cpu, width: W, heads: H) -> Self {
        let (norm, square) = (|| LayerNorm::new(dev, width), || Linear::new(dev, width, width));
        Self {
            heads,
            attention_norm: norm(),
            projections: [square(), square(), square()],
            merge: square(),
            feed_forward: (norm(), Linear::new(dev, width, Hidden), Gelu, Linear::new(dev, Hidden, width)),
        }
    }

    fn attend<B: Dim>(&self, x: &Tensor<(B, Time, W)>) -> Tensor<(B, Time, W)> {
        let [queries, keys, values] = self
            .projections
            .each_ref()
            .map(|projection| rearrange!("b t (h d) -> b h t d", projection.forward(x), h = self.heads));
        let scale = (queries.dim(At::<-1>).size() as f64).sqrt();
        let scores = einsum!("b h q d, b h k d -> b h q k", queries, keys) / scale;
        let mixed = einsum!("b h q k, b h k d -> b q h d", scores.softmax_over(At::<-1>), values);
        self.merge.forward(mixed.reshape_to(x.shape()))
    }
}

impl<W: DividedBy<H>, H: Dim, B: Dim> Forward<Tensor<(B, Time, W)>> for Block<W, H> {
    type Output = Tensor<(B, Time, W)>;
    fn try_forward(&self, x: Tensor<(B, Time, W)>) -> shapewise::Result<Self::Output> {
        let x = &x + self.attend(&self.attention_norm.try_forward(&x)?);
        Ok(&x + self.feed_forward.try_forward(&x)?)
    }
}

#[derive(Module)]
struct Sorter {
    digits: Embedding<Digit, Width>,
    positions: Embedding<Time, Width>,
    blocks: [Block<Width, Head>; 2],
    output: (LayerNorm<Width>, Linear<Width, Digit>),
}

impl Sorter {
    fn new(dev: &Cpu) -> Self {
        Self {
            digits: Embedding::new(dev, Digit, Width),
            positions: Embedding::new(dev, LENGTH, Width),
            blocks: [(); 2].map(|()| Block::new(dev, Width, Head)),
            output: (LayerNorm::new(dev, Width), Linear::new(dev, Width, Digit)),
        }
    }

    fn logits(&self, digits: &Tensor<(Batch, Time), i64>) -> Tensor<(Batch, Time, Digit)> {
        let x = self.digits.forward(digits) + self.positions.weight.tensor();
        self.output.forward(self.blocks.forward(x))
    }
}

/// Rows of random digits, and the same rows in order.
fn examples(dev: &Cpu, batch: Batch) -> [Tensor<(Batch, Time), i64>; 2] {
    let digits = (dev.uniform_of::<_, f32>((batch, LENGTH)) * 10.0).floor().to_dtype::<i64>();
    let mut sorted = digits.to_vec();
    sorted.chunks_mut(LENGTH.0).for_each(<[i64]>::sort);
    [digits, dev.tensor_from_vec(sorted, (batch, LENGTH))]
}

fn main() {
    let dev = Cpu::seeded(0);
    let (mut model, mut adam) = (Sorter::new(&dev), Adam::new(3e-3));
    for step in 1..=600 {
        let [digits, sorted] = examples(&dev, Batch(64));
        let (loss, gradients) = model.value_and_grad(|model| model.logits(&digits).cross_entropy(&sorted));
        adam.step(&mut model, &gradients);
        if step % 100 == 0 {
            println!("step {step}: loss {:.4}", loss.item());
        }
    }
    let [digits, sorted] = examples(&dev, Batch(1000));
    let answers = model.logits(&digits).argmax_over(Digit);
    println!("{} becomes {}", digits.select_over(Batch, 0), answers.select_over(Batch, 0));
    println!("{} of 1000 new rows are sorted right", answers.equal(sorted).all_over(Time).sum().item());
}
