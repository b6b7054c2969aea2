//! A character-level transformer learns a line by heart, and recites it.
use shapewise::nn::{AttentionOptions, Batches, Embedding, Gelu, LayerNorm, Linear, MultiHeadAttention};
use shapewise::optim::{Adam, Schedule};
use shapewise::prelude::*;

/// Most letters have several successors, so reciting it takes attention to the earlier ones.
const TEXT: &str = "to be or not ";
const CONTEXT: usize = 4;
const STEPS: u64 = 40;
type Width = Const<16>;
type Tokens = Tensor<(usize, usize), i64>;

#[derive(Module)]
struct Transformer {
    letters: Embedding<usize, Width>,
    places: Embedding<Const<CONTEXT>, Width>,
    norm: LayerNorm<Width>,
    attention: MultiHeadAttention<Width>,
    mlp: (LayerNorm<Width>, Linear<Width, Width>, Gelu, Linear<Width, Width>),
    head: Linear<Width, usize>,
}

impl Transformer {
    fn new(dev: &Cpu, vocabulary: usize) -> Self {
        let (norm, square) = (|| LayerNorm::new(dev, Const), || Linear::new(dev, Const, Const));
        Self {
            letters: Embedding::new(dev, vocabulary, Const),
            places: Embedding::new(dev, Const, Const),
            norm: norm(),
            attention: MultiHeadAttention::new(dev, Const, 2),
            mlp: (norm(), square(), Gelu, square()),
            head: Linear::new(dev, Const, vocabulary),
        }
    }

    fn logits<T: Tape>(&self, tokens: &Tokens, tape: T) -> Tensor<(usize, usize, usize), f32, Cpu, T> {
        let places = tokens.device().arange(0, tokens.dims()[1] as i64, 1);
        let mut x = self.letters.lookup(tokens, tape) + self.places.lookup(&places, tape);
        x += self.attention.attend(&self.norm.forward(x.clone()), &AttentionOptions::causal());
        x += self.mlp.forward(x.clone());
        self.head.forward(x)
    }
}

#[test]
fn it_learns_to_recite_and_never_looks_ahead() {
    let dev = Cpu::builder().seed(1).build().unwrap();
    let alphabet: Vec<char> = TEXT.chars().collect::<std::collections::BTreeSet<_>>().into_iter().collect();
    let encode = |text: &str| text.chars().map(|c| alphabet.binary_search(&c).unwrap() as i64).collect::<Vec<_>>();
    let windows: Vec<i64> = encode(&TEXT.repeat(2)).windows(CONTEXT + 1).take(TEXT.len()).flatten().copied().collect();
    let windows = dev.tensor_from_vec(windows, (TEXT.len(), CONTEXT + 1));
    let (inputs, targets) = (windows.slice((.., ..CONTEXT)), windows.slice((.., 1..)));

    let mut model = Transformer::new(&dev, alphabet.len());
    let (mut adamw, schedule) = (Adam::adamw(0.0), Schedule::cosine(0.03, 0.005, STEPS));
    let before = model.logits(&inputs, NoTape).cross_entropy(&targets).item();
    for epoch in 0..STEPS {
        adamw.set_rate(schedule.rate_at(epoch));
        for (inputs, targets) in Batches::shuffled((&inputs, &targets), 7) {
            let mut gradients = model.grad(|model| model.logits(&inputs, Traced).cross_entropy(&targets));
            gradients.clip_norm(&model, 1.0);
            adamw.step(&mut model, &gradients);
        }
    }
    // Knowing only the last letter, no model gets below 0.64.
    let after = model.logits(&inputs, NoTape).cross_entropy(&targets).item();
    assert!(before > 1.5 && after < 0.35, "the loss went from {before} to {after}");

    let prefix = model.logits(&inputs.slice((.., ..2)), NoTape);
    shapewise::testing::assert_close!(prefix, model.logits(&inputs, NoTape).slice((.., ..2, ..)));

    let mut tokens = dev.tensor_from_vec(encode(&TEXT[..CONTEXT]), (1, CONTEXT));
    for start in 0..2 * TEXT.len() - CONTEXT {
        let logits = model.logits(&tokens.slice((.., start..)), NoTape).slice((.., CONTEXT - 1.., ..));
        tokens = tokens.cat(At::<1>, &(logits / 0.25).categorical());
    }
    assert_eq!(tokens.to_vec().iter().map(|&token| alphabet[token as usize]).collect::<String>(), TEXT.repeat(2));
}
