//! Keeping the code of formulas.
//!
//! A formula of a plan owns its code, which is freed with it. Other formulas may be built anew for each call, as by
//! `fuse`, so the code of the latest ones is kept for the whole process, and found by their instructions.
use super::formula::{Formula, Signature, constant_exponent};
use crate::kernel::{Instruction, Program};
use foldhash::fast::FixedState;
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError};

/// The formulas that are kept for the process. Most take one page.
const SHARED_FORMULAS: usize = 256;
/// With fewer elements times instructions, finding the code would take about as long as it saves.
const LEAST_SHARED_WORK: usize = 4096;

/// `None` records that the formula cannot be generated.
type Found = Option<Arc<Formula>>;

/// What a plan's program keeps.
type Owned = Mutex<Vec<(Signature, Found)>>;

struct Shared {
    hash: u64,
    outline: Outline,
    instructions: Vec<Instruction>,
    outputs: Vec<usize>,
    exponents: Vec<u64>,
    found: Found,
}

/// The signature, and the numbers of inputs and of constants.
type Outline = (Signature, usize, usize);

/// The most recently used come first.
static SHARED: Mutex<Vec<Shared>> = Mutex::new(Vec::new());

pub(super) fn find(
    program: &Program,
    signature: Signature,
    len: usize,
    generate: impl FnOnce() -> Option<Formula>,
) -> Found {
    let generate = || generate().map(Arc::new);
    if let Some(owned) = program.device_code::<Owned>() {
        let mut owned = owned.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, found)) = owned.iter().find(|(known, _)| *known == signature) {
            return found.clone();
        }
        return owned.push_mut((signature, generate())).1.clone();
    }
    if len.saturating_mul(program.instructions.len()) < LEAST_SHARED_WORK {
        return None;
    }
    let Program { instructions, outputs, .. } = program;
    let outline = (signature, program.inputs, program.constants.len());
    let exponents = instructions.iter().filter_map(|each| constant_exponent(program, each)).map(f64::to_bits);
    let hash = FixedState::default().hash_one((outline, instructions));
    let is_same = |known: &Shared| {
        known.hash == hash
            && (known.outline, &known.instructions, &known.outputs) == (outline, instructions, outputs)
            && exponents.clone().eq(known.exponents.iter().copied())
    };
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    let at = shared.iter().position(is_same).unwrap_or_else(|| {
        let (instructions, outputs, exponents) = (instructions.clone(), outputs.clone(), exponents.clone().collect());
        shared.truncate(SHARED_FORMULAS - 1);
        shared.push(Shared { hash, outline, instructions, outputs, exponents, found: generate() });
        shared.len() - 1
    });
    shared[..=at].rotate_right(1);
    shared[0].found.clone()
}
