//! Running out of memory at every large allocation of an op in turn. One test runs all, since the allocator is global.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]
use shapewise::labelled::{Along, Labels, TensorBlock, TensorMap};
use shapewise::nn::Param;
use shapewise::optim::Adam;
use shapewise::prelude::*;
use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const ROWS: usize = 1 << 12;

/// How many more allocations of four bytes per row, or more, succeed.
static ALLOWED: AtomicUsize = AtomicUsize::new(usize::MAX);

struct Rationed;

// SAFETY: it refuses, as an allocator may, or passes the call on to the system's.
unsafe impl GlobalAlloc for Rationed {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= 4 * ROWS && ALLOWED.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_err() {
            return std::ptr::null_mut();
        }
        // SAFETY: the contract is this method's own.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the contract is this method's own.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Rationed = Rationed;

/// Runs `op` with room for 0, 1, 2 and more large allocations, until it succeeds. Gives the number of failures.
fn failures_of<R>(case: &str, mut op: impl FnMut() -> Result<R, Error>) -> usize {
    let fails = |&allowed: &usize| {
        ALLOWED.store(allowed, Relaxed);
        let result = op();
        ALLOWED.store(usize::MAX, Relaxed);
        result
            .inspect_err(|error| assert!(matches!(error.cause(), Error::OutOfMemory { .. }), "{case}: {error}"))
            .is_err()
    };
    (0..).take_while(fails).count()
}

#[test]
fn running_out_of_memory_is_an_error() {
    Cpu::set_pool_limit(0);
    let dev = Cpu::builder().threads(1).build().unwrap();
    a_failed_step_moves_nothing(&dev);
    labelled_ops_do_not_abort(&dev);
}

fn a_failed_step_moves_nothing(dev: &Cpu) {
    let run = |rationed: bool| {
        let mut model = [(); 3].map(|()| Param::from(dev.ones_of::<_, bf16>((2 * ROWS,))));
        let gradients = model.grad(|all| all.iter().map(|w| w.tensor().mean()).reduce(|a, b| a + b).unwrap());
        let mut adam = Adam::new(0.125);
        for _ in 0..2 {
            // With these alive, the step cannot work in place.
            let _held = (model.clone(), adam.clone());
            match rationed {
                true => assert!(failures_of("step", || adam.try_step(&mut model, &gradients)) >= 3),
                false => adam.step(&mut model, &gradients),
            }
        }
        let mut file = Vec::new();
        model.state().unwrap().write_safetensors(&mut file).unwrap();
        adam.state().unwrap().write_safetensors(&mut file).unwrap();
        file
    };
    assert!(run(true) == run(false));
}

fn labelled_ops_do_not_abort(dev: &Cpu) {
    let entries = || (0..ROWS as i32).rev().map(|row| [row / 2, row % 2]);
    let (samples, properties) = (Labels::new(["system", "atom"], entries()), Labels::range("n", 1));
    let block_of = |samples: &Labels| {
        TensorBlock::new(dev.ones_of::<_, f32>((ROWS, 1)).to_dyn(), samples.clone(), [], properties.clone())
    };
    let of_rows = || block_of(&Labels::range("sample", ROWS));
    let block = block_of(&samples).with_gradient("a", of_rows().with_gradient("a", of_rows()));
    let map = TensorMap::new(Labels::range("species", 2), [block.clone(), block.clone()]);
    let mut file = std::io::Cursor::new(Vec::new());
    map.write_mts(&mut file, false).unwrap();
    type Op<'a> = &'a dyn Fn() -> Result<(), Error>;
    let cases: [(&str, Op); 12] = [
        ("new", &|| Labels::try_new(["system", "atom"], entries()).map(drop)),
        ("select", &|| samples.try_select(&Labels::try_range("system", ROWS)?).map(drop)),
        ("sort", &|| block.try_sort().map(drop)),
        ("slice", &|| block.try_slice(Along::Samples, &Labels::new(["atom"], [[0]])).map(drop)),
        ("sum", &|| block.try_sum_over_samples(&["atom"]).map(drop)),
        ("mean", &|| block.try_mean_over_samples(&["system"]).map(drop)),
        ("mul", &|| block.try_mul(&block).map(drop)),
        ("join samples", &|| TensorBlock::try_join([&block, &block], Along::Samples, Some("copy")).map(drop)),
        ("join properties", &|| TensorBlock::try_join([&block, &block], Along::Properties, Some("copy")).map(drop)),
        ("keys_to_samples", &|| map.try_keys_to_samples(&["species"], true).map(drop)),
        ("keys_to_properties", &|| map.try_keys_to_properties(&["species"], true).map(drop)),
        ("read_mts", &|| TensorMap::<f32>::read_mts(dev, std::io::Cursor::new(file.get_ref())).map(drop)),
    ];
    for (case, op) in cases {
        assert!(failures_of(case, op) > 0, "{case}");
    }
}
