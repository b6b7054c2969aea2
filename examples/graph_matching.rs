//! Finds which node of one graph is which node of a shuffled, noisy copy, by spectral matching.
//!
//! The affinity matrix has a row for each candidate match `(i, a)`. Its entry at `((i, a), (j, b))` says how alike
//! the edges `i-j` and `a-b` are, so it is stored where the Kronecker product of the two graphs is. True matches
//! support each other, and so dominate its leading eigenvector.
//!
//! `cargo run --release --example graph_matching`
use clap::Parser;
use shapewise::prelude::*;
use shapewise::sparse::Coo;
use std::collections::BTreeSet;
use std::process::ExitCode;

type Matrix = Coo<(usize, usize)>;

/// How far the length of an edge in the copy is from the original, and how far two lengths still count as alike.
const NOISE: f32 = 0.002;
const SPREAD: f32 = 0.01;
const MAX_STEPS: usize = 200;

/// Recovers a hidden permutation between two random graphs.
#[derive(Parser)]
struct Options {
    /// The nodes in each graph.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(3..=2000))]
    nodes: u16,
    /// The seed of the graphs and of the permutation.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> ExitCode {
    let options = Options::parse();
    let (dev, nodes) = (Cpu::seeded(options.seed), usize::from(options.nodes));

    let edges = random_edges(&dev, nodes);
    let hidden = permutation(&dev, nodes);
    let lengths = dev.uniform_of::<_, f32>((edges.len(),));
    let noisy = &lengths + dev.normal_of::<_, f32>((edges.len(),)) * NOISE;
    let first = graph(&dev, nodes, edges.iter().copied(), &lengths.to_vec());
    let second = graph(&dev, nodes, edges.iter().map(|edge| edge.map(|node| hidden[node])), &noisy.to_vec());
    println!("two graphs of {nodes} nodes and {} edges", edges.len());

    let affinity = affinity(&first, &second);
    println!("affinity matrix: {:?} with {} stored entries", affinity.dims(), affinity.nnz());

    let (scores, steps) = leading_eigenvector(&affinity);
    let found = assign(&scores.to_vec(), nodes);
    let right = found.iter().zip(&hidden).filter(|(found, hidden)| **found == Some(**hidden)).count();
    println!("{steps} steps of power iteration matched {right} of {nodes} nodes");
    if right == nodes { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn permutation(dev: &Cpu, len: usize) -> Vec<usize> {
    dev.permutation(len).to_vec().into_iter().map(|node| node as usize).collect()
}

/// Three random cycles through all nodes, so that the graph is connected and a node has about six neighbours.
fn random_edges(dev: &Cpu, nodes: usize) -> BTreeSet<[usize; 2]> {
    let mut edges = BTreeSet::new();
    for cycle in [(); 3].map(|()| permutation(dev, nodes)) {
        edges.extend(cycle.iter().zip(cycle.iter().cycle().skip(1)).map(|(&a, &b)| [a.min(b), a.max(b)]));
    }
    edges
}

/// The symmetric matrix of edge lengths.
fn graph(dev: &Cpu, nodes: usize, edges: impl Iterator<Item = [usize; 2]>, lengths: &[f32]) -> Matrix {
    let entries: Vec<_> = edges.zip(lengths.iter().copied()).collect();
    let one_way = Coo::from_entries(dev, &entries, (nodes, nodes));
    &one_way + one_way.t()
}

fn affinity(first: &Matrix, second: &Matrix) -> Matrix {
    let ones = |graph: &Matrix| graph.with_values(&graph.values().ones_like());
    let (left, right): (Matrix, Matrix) = (first.kron(ones(second)), ones(first).kron(second));
    let gaps = (left - right) / SPREAD;
    gaps.with_values(&(-gaps.values().square()).exp())
}

fn leading_eigenvector(matrix: &Matrix) -> (Tensor<(usize,)>, usize) {
    let mut vector: Tensor<(usize,)> = matrix.device().ones_of((matrix.dims()[0],));
    for step in 1..MAX_STEPS {
        // Adding the vector shifts the spectrum up, so that a negative eigenvalue cannot rival the leading one.
        let next = matrix.matmul(&vector) + &vector;
        let next = &next / next.norm();
        if (&next - &vector).norm().item() < 1e-5 {
            return (next, step);
        }
        vector = next;
    }
    (vector, MAX_STEPS)
}

/// Takes the candidates from the best down, unless one of their two nodes is matched already.
fn assign(scores: &[f32], nodes: usize) -> Vec<Option<usize>> {
    let mut candidates: Vec<_> = (0..scores.len()).collect();
    candidates.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    let (mut matches, mut taken) = (vec![None; nodes], vec![false; nodes]);
    for (node, other) in candidates.into_iter().map(|candidate| (candidate / nodes, candidate % nodes)) {
        if matches[node].is_none() && !taken[other] {
            (matches[node], taken[other]) = (Some(other), true);
        }
    }
    matches
}
