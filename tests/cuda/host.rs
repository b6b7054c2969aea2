//! What the host code asks of the libraries, and what it says when one is missing.
use crate::{gpu, scrambled, whole};
use shapewise::prelude::*;
use std::process::Command;
use std::{env, fs, thread};

fn stand_in(libraries: &[&str]) -> String {
    let root = env::var("STAND_IN").expect("`run stand-in` sets this");
    libraries.iter().map(|library| format!("{root}/{library}")).collect::<Vec<_>>().join(":")
}

/// Runs `body` in a new process with these variables, since libraries and kernels are loaded once in each.
fn in_new_process(step: &str, variables: &[(&str, &str)], body: impl FnOnce()) {
    if let Ok(chosen) = env::var("STEP") {
        if chosen == step {
            body();
            println!("the step ran");
            std::process::exit(0);
        }
        return;
    }
    let trace = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap(), "--ignored", "--nocapture"])
        .env("STEP", step)
        .env("STAND_IN_TRACE", trace.path())
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let ran = String::from_utf8_lossy(&output.stdout).contains("the step ran");
    assert!(ran, "{step}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr));
}

/// How often the stand-in saw each of `events` during `work`.
fn counts<const N: usize>(events: [&str; N], work: impl FnOnce()) -> [usize; N] {
    let path = env::var("STAND_IN_TRACE").unwrap();
    fs::write(&path, "").unwrap();
    work();
    let trace = fs::read_to_string(path).unwrap();
    events.map(|event| trace.lines().filter(|line| *line == event).count())
}

fn is_installed(library: &str) -> bool {
    Command::new("/sbin/ldconfig")
        .arg("-p")
        .output()
        .is_ok_and(|all| String::from_utf8_lossy(&all.stdout).contains(library))
}

#[test]
#[ignore = "needs the stand-in"]
fn what_is_missing_is_named_with_its_remedy() {
    let path = |libraries| ("LD_LIBRARY_PATH", stand_in(libraries));
    let cases = [
        (Some("libcuda.so"), path(&["nvrtc", "cublas"]), "driver (libcuda) was not found; install it"),
        (Some("libnvrtc.so"), path(&["driver", "cublas"]), "NVRTC, the kernel compiler, was not found; install"),
        (Some("libcublas.so"), path(&["driver", "nvrtc"]), "need cuBLAS, and it was not found; install"),
        (None, ("STAND_IN_GPUS", "0".into()), "check that `nvidia-smi` lists a GPU"),
        (None, ("STAND_IN_DRIVER", "12080".into()), "for CUDA 12.8, too old for NVRTC 13; update the driver"),
        (None, ("STAND_IN_SM", "61".into()), "it is sm_61, and NVRTC 13.0 compiles these kernels only for [75, "),
    ];
    // A library that the system has cannot be hidden.
    for (_, (name, value), message) in cases.iter().filter(|(hidden, ..)| !hidden.is_some_and(is_installed)) {
        in_new_process(message, &[(name, value)], || {
            let error =
                Cuda::new(0).and_then(|dev| dev.tensor([1.0f32]).try_matmul(&dev.tensor([1.0f32]))).unwrap_err();
            assert!(matches!(error, Error::Gpu { ordinal: 0, .. }) && error.to_string().contains(message), "{error}");
        });
    }
}

/// One step of gradient descent on a small classifier.
fn step(dev: &Cuda, rows: usize, rate: f64) -> Tensor<DynShape, f32, Cuda> {
    let x = dev.tensor_from_vec(vec![0.5f32; rows * 6], DynShape::new(&[rows, 6])) * dev.uniform_of::<_, f32>((6,));
    let [w, b] = [&[6, 5][..], &[5]].map(|dims| whole::<f32, _>(dev, dims, 1).traced());
    let gradients = (x.matmul(&w) + &b).relu().log_softmax_along(1).cumsum_along(0).mean().backward();
    fuse((&w.detach(), &gradients.get(&w)), |(w, slope)| w - slope * rate) - gradients.get(&b) * rate
}

#[test]
#[ignore = "needs the stand-in"]
fn nothing_waits_or_leaks_until_a_value_is_read() {
    in_new_process("", &[], || {
        let dev = gpu();
        step(&dev, 8, 0.1).to_vec();
        let [waits, allocated, freed] =
            counts(["wait", "alloc", "free"], || (0..5).for_each(|_| _ = step(&dev, 8, 0.1)));
        assert!(waits == 0 && allocated > 50 && freed == allocated, "{waits} {allocated} {freed}");
        assert_eq!(counts(["wait"], || _ = step(&dev, 8, 0.1).to_vec()), [1]);

        // Far more uploads than there are stages, none of which the GPU has yet taken.
        let all: Vec<_> = (0..100).map(|i| dev.tensor(i)).collect();
        assert!(all.iter().map(Tensor::item).eq(0..100));

        let [a, b, c, d] = [0; 4].map(|_| dev.ones_of::<_, f32>((5000,)).traced());
        let chain = || fuse((&a, &b, &c, &d), |(a, b, c, d)| (a * b + c) / d);
        assert_eq!(counts(["launch", "upload"], || _ = chain()), [1, 0]);
        assert_eq!(counts(["launch", "upload"], || _ = chain().backward_with(&a.detach())), [2, 0]);
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn a_new_size_or_rate_compiles_nothing() {
    in_new_process("", &[("SHAPEWISE_CUDA_CACHE", "")], || {
        let work = |rows, rate| {
            let table = step(&gpu(), rows, rate).traced();
            let picked = table.index_select_along(0, &gpu().tensor_from_vec(scrambled(rows, 6, 1), (rows,)));
            assert!(picked.sum().backward().get(&table).is_finite().all().item() && picked.argmax().item() >= 0);
        };
        assert_ne!(counts(["compile"], || work(2, 0.1)), [0]);
        assert_eq!(
            counts(["compile"], || [(3, 0.2), (64, 1.0), (9001, 0.0)].into_iter().for_each(|(n, rate)| work(n, rate))),
            [0]
        );
    });
}

#[test]
#[ignore = "needs the stand-in"]
fn the_disk_cache_serves_later_processes_and_survives_damage() {
    let (folder, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let expect = |step, cache: &std::path::Path, compiles| {
        in_new_process(step, &[("SHAPEWISE_CUDA_CACHE", cache.to_str().unwrap())], || {
            assert_eq!(counts(["compile"], || assert_eq!((gpu().tensor(2.0f32) * 3.0).item(), 6.0)), [compiles]);
        });
    };
    let damage = |harm: fn(&mut Vec<u8>)| {
        for entry in fs::read_dir(&folder).unwrap() {
            let path = entry.unwrap().path();
            let mut bytes = fs::read(&path).unwrap();
            harm(&mut bytes);
            fs::write(path, bytes).unwrap();
        }
    };
    expect("cold", folder.path(), 1);
    expect("warm", folder.path(), 0);
    damage(|bytes| bytes.truncate(bytes.len() - 100));
    expect("cut short", folder.path(), 1);
    damage(|bytes| bytes[500] ^= 1);
    expect("another key", folder.path(), 1);
    expect("mended", folder.path(), 0);
    expect("not a folder", file.path(), 1);
}

#[test]
#[ignore = "needs the stand-in"]
fn the_real_nvrtc_gives_the_driver_a_cubin() {
    let path = format!("{}:{}", stand_in(&["driver"]), env::var("REAL_NVRTC").unwrap());
    for architecture in ["75", "90", "120"] {
        let variables = [("LD_LIBRARY_PATH", &path[..]), ("SHAPEWISE_CUDA_CACHE", ""), ("STAND_IN_SM", architecture)];
        in_new_process(architecture, &variables, || {
            // The stand-in loads a real cubin, and refuses only to run it.
            let error = gpu().tensor([f16::ONE]).try_mul(&gpu().tensor([bf16::ONE])).unwrap_err();
            assert!(error.to_string().contains("CUDA_ERROR_NOT_SUPPORTED"), "{error}");
        });
    }
}
