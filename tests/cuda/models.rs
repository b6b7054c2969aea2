//! Layers and optimizers on a GPU.
use crate::{gpu, same, whole};
use shapewise::nn::{BatchNorm, Conv, Dropout, FlattenFrom, Linear, MaxPool, Param, Relu};
use shapewise::optim::{Adam, Sgd};
use shapewise::prelude::*;
use shapewise::testing::assert_close;

#[derive(Module, ToDevice)]
struct Tied<On: Device> {
    layers: [Linear<usize, usize, f32, On>; 2],
    frozen: Option<Box<Param<Rank1<1>, f32, On>>>,
    rest: (BatchNorm<usize, f32, On>, Relu, Dropout),
    #[module(skip)]
    constant: Tensor<Rank0, i32, On>,
    #[module(skip)]
    device: On,
}

#[test]
fn a_moved_module_keeps_its_values_ties_and_modes_and_trains_alone() {
    let (cpu, gpu) = (Cpu::default(), gpu());
    let layer = Linear::new(&cpu, 3, 3);
    let mut model = Tied {
        layers: [layer.share(), layer],
        frozen: Some(Box::new(cpu.tensor([2.0f32]).into())),
        rest: (BatchNorm::new(&cpu, 3), Relu, Dropout::new(0.5)),
        constant: cpu.tensor(7),
        device: cpu.clone(),
    };
    model.rest.0.running_mean.set(&cpu.full_of((3,), 0.25)).unwrap();
    model.frozen.freeze();
    model.eval();
    let mut moved: Tied<Cuda> = model.to_device(&gpu);
    assert_eq!(moved.parameter_names(), model.parameter_names());
    assert_eq!((moved.constant.item(), moved.device.ordinal()), (7, 0));

    fn step<D: Device>(model: &mut Tied<D>) -> Tensor<(usize, usize), f32> {
        let x = whole::<f32, _>(&model.device, &[4, 3], 1).with_shape::<(usize, usize)>();
        let gradients = model.grad(|model| {
            let scale = model.frozen.as_ref().unwrap().tensor();
            (model.rest.forward(model.layers.forward(x)).sum() * scale).sum()
        });
        Sgd::new(0.1).step(model, &gradients);
        assert_eq!(model.frozen.as_ref().unwrap().tensor().array(), [2.0]);
        assert_eq!(model.layers[0].weight.tensor(), model.layers[1].weight.tensor());
        model.layers[0].weight.tensor().to_device(&Cpu::default())
    }
    let before = model.layers[0].weight.tensor();
    let on_gpu = step(&mut moved);
    assert!(on_gpu != before && model.layers[0].weight.tensor() == before);
    assert_close!(on_gpu, step(&mut model));
}

#[test]
fn a_seeded_network_trains_as_on_the_cpu() {
    fn losses<D: Device>(dev: &D) -> Tensor<(usize,), f32> {
        dev.seed(0);
        let conv = Conv::new(dev, 1usize, 4usize, Window2::<3, 1, 1>::default());
        let mut model = (
            conv,
            Relu,
            MaxPool(Window2::<2, 2>::default()),
            FlattenFrom::<1>,
            Dropout::new(0.25),
            Linear::new(dev, 36, Const::<3>),
        );
        let (x, labels) = (dev.normal_of::<_, f32>((6, 1, 6, 6)), dev.tensor_from_slice(&[0i64, 1, 2, 0, 1, 2], (6,)));
        let mut adam = Adam::new(0.01);
        let step = |_| {
            let (loss, gradients) = model.value_and_grad(|model| model.forward(&x).cross_entropy(&labels));
            adam.step(&mut model, &gradients);
            loss.item()
        };
        Cpu::default().tensor_from_vec((0..10).map(step).collect(), (10,))
    }
    assert_close!(losses(&gpu()), losses(&Cpu::default()));
    same!("dropout", |dev| {
        dev.seed(0);
        Dropout::new(0.3).forward(whole::<bf16, _>(dev, &[3000], 1))
    });
}

#[test]
fn gradients_that_span_two_devices_are_scaled_where_they_lie() {
    let x = Cpu::default().tensor([3.0f32]).traced();
    let w = gpu().tensor([4.0f32]).traced();
    let mut gradients = (x.to_device(&gpu()) * &w).sum().backward();
    gradients.scale(0.5);
    assert_eq!((gradients.get(&x).array(), gradients.get(&w).array()), ([2.0], [1.5]));
}
