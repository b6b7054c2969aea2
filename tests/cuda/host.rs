//! What the host code asks of the libraries, and what it says when one is missing.
use crate::trace::{counts, in_new_process};
use crate::{gpu, same, scrambled, whole};
use shapewise::nn::{Linear, Param};
use shapewise::prelude::*;
use std::process::Command;
use std::{env, fs};

fn stand_in(libraries: &[&str]) -> String {
    let root = env::var("STAND_IN").expect("`run stand-in` sets this");
    libraries.iter().map(|library| format!("{root}/{library}")).collect::<Vec<_>>().join(":")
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
        (Some("libnvrtc.so"), path(&["driver", "cublas"]), "compiler, was found (libnvrtc.so.13: cannot open shared"),
        (
            Some("libcublasLt.so"),
            path(&["driver", "nvrtc"]),
            "package nvidia-cublas, and put the folder of libcublasLt.so.13",
        ),
        (None, ("STAND_IN_GPUS", "0".into()), "check that `nvidia-smi` lists a GPU"),
        (None, ("STAND_IN_DRIVER", "11080".into()), "for CUDA 11.8, and 12.1 is the oldest that serves; update it"),
        (
            Some("libnvrtc.so"),
            ("STAND_IN_DRIVER", "12080".into()),
            "toolkit or the Python package nvidia-cuda-nvrtc-cu12",
        ),
        (
            Some("libnvrtc.so"),
            ("STAND_IN_NVRTC", "123".into()),
            "/nvrtc/libnvrtc.so.13: version 12.3 is older than 12.4",
        ),
        (Some("libnvrtc.so"), ("STAND_IN_SM", "61".into()), "the GPU is sm_61, and version 13.0 knows only [75, "),
    ];
    // A library that the system has cannot be hidden.
    for (_, (name, value), message) in cases.iter().filter(|(hidden, ..)| !hidden.is_some_and(is_installed)) {
        in_new_process(message, &[(name, value)], || {
            let ones = Cuda::new(0).map(|dev| dev.ones::<Rank2<3, 3>, f32>());
            let error = ones.and_then(|ones| ones.try_matmul(&ones)).unwrap_err();
            assert!(matches!(error, Error::Gpu { ordinal: 0, .. }) && error.to_string().contains(message), "{error}");
        });
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn of_several_versions_the_one_that_suits_the_driver_is_loaded() {
    // The unversioned names lead to a library that is no NVRTC or cuBLAS at all.
    let others = tempfile::tempdir().unwrap();
    for (folder, name) in [("nvrtc", "libnvrtc.so"), ("cublas", "libcublasLt.so")] {
        fs::copy(format!("{}/{name}.13", stand_in(&[folder])), others.path().join(format!("{name}.12"))).unwrap();
        fs::copy(format!("{}/libcuda.so.1", stand_in(&["driver"])), others.path().join(name)).unwrap();
    }
    let path = format!("{}:{}", others.path().display(), stand_in(&["driver", "nvrtc", "cublas"]));
    for (driver, major) in [("13000", 13), ("12080", 12), ("14000", 13)] {
        in_new_process(driver, &[("LD_LIBRARY_PATH", &path), ("STAND_IN_DRIVER", driver)], || {
            let ones = gpu().ones::<Rank2<3, 3>, f32>();
            assert_eq!(ones.matmul(&ones).to_vec(), [3.0; 9]);
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            assert!(["libnvrtc", "libcublasLt"].iter().all(|name| maps.contains(&format!("/{name}.so.{major}\n"))));
        });
    }
}

/// A layer whose bias starts `skipped` elements into its buffer, on more rows than a kernel of our own takes.
fn affine<E: Float, D: Device>(dev: &D, skipped: usize) -> Tensor<(usize, usize), E, D> {
    let weight = Param::from(whole::<E, D>(dev, &[8, 3], 1).with_shape::<(usize, usize)>());
    let bias = Param::from(whole::<E, D>(dev, &[16], 2).with_shape::<(usize,)>().slice((skipped..skipped + 8,)));
    Linear { weight, bias: Some(bias) }.forward(whole::<E, D>(dev, &[9, 3], 3).with_shape::<(usize, usize)>())
}

#[test]
fn a_bias_may_start_at_any_element() {
    for skipped in 0..=8 {
        same!(skipped, |dev| affine::<f16, _>(dev, skipped));
        same!(skipped, |dev| affine::<f32, _>(dev, skipped));
        same!(skipped, |dev| affine::<f64, _>(dev, skipped));
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn a_product_that_cublas_turns_down_is_made_another_way() {
    for (step, refuses_all, products) in [("a bias", "0", 2), ("every product", "1", 0)] {
        in_new_process(step, &[("STAND_IN_REFUSES_BIAS", "1"), ("STAND_IN_REFUSES_GEMM", refuses_all)], || {
            let compare = || {
                same!(step, |dev| affine::<f16, _>(dev, 0));
                same!(step, |dev| affine::<f32, _>(dev, 0));
            };
            assert_eq!(counts(["gemm"], compare), [products]);
        });
    }
}

/// One step of gradient descent on a small classifier.
fn step(dev: &Cuda, rows: usize, rate: f64) -> Tensor<DynShape, f32, Cuda> {
    let x = dev.tensor_from_vec(vec![0.5f32; rows * 6], DynShape::new(&[rows, 6])) * dev.uniform_of::<_, f32>((6,));
    let [w, b] = [&[6, 5][..], &[5]].map(|dims| whole::<f32, _>(dev, dims, 1).traced());
    let gradients = (x.matmul(&w) + &b).relu().log_softmax_over(1).cumsum_over(0).mean().backward();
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
            let picked = table.index_select_over(0, &gpu().tensor_from_vec(scrambled(rows, 6, 1), (rows,)));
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
