//! Moving between devices, random numbers, threads and errors.
use crate::{gpu, same, whole};
use shapewise::prelude::*;

#[test]
fn the_libraries_that_are_loaded_are_reported() {
    let dev = gpu();
    let ones = dev.ones::<Rank2<3, 3>, f32>();
    assert_eq!(ones.matmul(&ones).to_vec(), [3.0; 9]);
    println!("{dev}");
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    for library in ["/libcuda.so", "/libnvrtc.so", "/libcublasLt.so"] {
        let line = maps.lines().find(|line| line.contains(library)).unwrap_or_else(|| panic!("no {library}"));
        println!("{}", &line[line.find('/').unwrap()..]);
    }
}

#[test]
fn gradients_of_any_order_flow_back_through_to_device() {
    let (cpu, gpu) = (Cpu::default(), gpu());
    let (x, w) = (cpu.tensor([1.0f32, 2.0]).traced(), gpu.tensor([3.0f32, 4.0]).traced());
    let loss = (x.to_device(&gpu).square() * &w).sum();
    let gradients = loss.backward_traced();
    let of_x: Tensor<Rank1<2>, f32, Cpu, Traced> = gradients.get(&x);
    assert_eq!((of_x.array(), gradients.get(&w).array()), ([6.0, 16.0], [1.0, 4.0]));
    assert_eq!(of_x.sum().backward().get(&w).array(), [2.0, 4.0]);
}

#[test]
fn a_view_of_many_pieces_comes_back_unchanged() {
    let x = Cpu::default().tensor_from_vec((0..1_300_000).collect::<Vec<i32>>(), (1000, 1300)).t();
    assert!(x.to_device(&gpu()).to_device(&Cpu::default()).to_vec() == x.to_vec());
}

#[test]
fn a_seed_gives_the_numbers_that_it_gives_on_the_cpu() {
    macro_rules! each_type {
        ($($e:ty)*) => {$(same!(stringify!($e), |dev| {
            dev.seed(7);
            let first = dev.uniform_of::<_, $e>((10_001,));
            first * dev.normal_of::<_, $e>((10_001,)) * dev.uniform_of::<_, $e>((1,))
        });)*};
    }
    each_type!(f16 bf16 f32 f64);
}

#[test]
fn threads_share_a_gpu_and_its_tensors() {
    let w = gpu().tensor([1.0f32, 2.0]).traced();
    std::thread::scope(|scope| {
        for k in [1.0f32, 2.0, 3.0, 4.0] {
            let w = &w;
            scope.spawn(move || {
                for _ in 0..50 {
                    let loss = (w * gpu().tensor(k)).matmul(w);
                    assert_eq!(loss.backward().get(w).array(), [2.0 * k, 4.0 * k]);
                }
            });
        }
    });
}

#[test]
fn out_of_memory_is_an_error_that_does_no_harm() {
    let error = gpu().try_zeros_of::<_, f32>((1 << 42,)).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { bytes, .. } if bytes == 4 << 42), "{error}");
    assert!(error.to_string().contains("use smaller tensors"), "{error}");
    assert_eq!(gpu().ones_of::<_, f32>((5,)).sum().item(), 5.0);
}

#[test]
fn a_gpu_that_is_not_there_is_an_error() {
    for ordinal in [Cuda::count(), 1 << 32, usize::MAX] {
        let error = Cuda::new(ordinal).unwrap_err().to_string();
        assert!(error.starts_with(&format!("GPU {ordinal}: there is no such GPU; the driver shows {}", Cuda::count())));
    }
}

#[test]
fn a_formula_too_large_for_a_kernel_is_an_error() {
    let error = try_fuse(&gpu().tensor([1.0f32]), |x| (1..5000).fold(x, |sum, i| sum + i)).unwrap_err();
    assert!(error.to_string().contains("fewer distinct numbers"), "{error}");
}

#[test]
#[ignore = "needs two GPUs, as the stand-in has"]
fn mixing_two_gpus_is_an_error_until_one_side_moves() {
    let (first, second) = (gpu(), Cuda::new(1).unwrap());
    let (a, b) = (whole::<f32, _>(&first, &[2, 2], 1), whole::<f32, _>(&second, &[2, 2], 1));
    let (index, empty) = (whole::<i64, _>(&second, &[2, 2], 1).zeros_like(), |dev| whole::<f32, _>(dev, &[0, 0], 1));
    let cases = [
        ("mul", a.try_mul(&b)),
        ("fuse", try_fuse((&a, &b), |(a, _)| a)),
        ("matmul", a.try_matmul(&b)),
        ("gather", a.try_gather_over(0, &index)),
        ("scatter_add", a.try_scatter_add(0, &index.to_device(&first), &b)),
        ("add", empty(&first).try_add(empty(&second))),
        ("matmul", empty(&first).try_matmul(&empty(&second))),
    ];
    for (op, result) in cases {
        let message = format!("{op}: the operands are on GPU 0 and GPU 1; move one with `to_device`");
        assert_eq!(result.unwrap_err().to_string(), message);
    }
    let b = b.traced();
    let gradient = (&a * b.to_device(&first)).sum().backward().get(&b);
    assert_eq!((gradient.device().ordinal(), gradient.to_vec()), (1, a.to_vec()));
    assert_eq!(b.matmul(&b).to_vec(), a.matmul(&a).to_vec());
}
