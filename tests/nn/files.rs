use crate::{assert_refused, stored, values};
use shapewise::io::NamedTensors;
use shapewise::nn::*;
use shapewise::optim::{Adam, LossScaler, Sgd, Snapshot};
use shapewise::prelude::*;
use shapewise::testing::assert_close;
use std::io::Cursor;

fn step_on_square(w: &mut (Param<Rank0>,), sgd: &mut Sgd) {
    let gradients = w.grad(|(w,)| w.tensor().square());
    sgd.step(w, &gradients);
}

fn fresh_run() -> ((Param<Rank0>,), Sgd) {
    ((Param::from(Cpu::default().tensor(1.0)),), Sgd::new(0.125).momentum(0.5))
}

#[test]
fn a_resumed_optimizer_is_warm_and_its_state_does_not_grow() {
    let (dev, folder) = (Cpu::default(), tempfile::tempdir().unwrap());
    let ((mut w, mut sgd), path) = (fresh_run(), folder.path().join("run"));
    step_on_square(&mut w, &mut sgd);
    Snapshot::of(&dev, &w, &sgd).unwrap().save(&path).unwrap();

    let (mut again, mut resumed) = fresh_run();
    Snapshot::load(&path).unwrap().restore(&dev, &mut again, &mut resumed).unwrap();
    step_on_square(&mut again, &mut resumed);
    assert_eq!(again.0.tensor().item(), 0.4375);
    assert_eq!(resumed.state().unwrap().len(), sgd.state().unwrap().len());
}

#[test]
fn a_snapshot_of_version_1_opens_whole() {
    let (dev, (mut w, mut sgd), mut scaler) = (Cpu::default(), fresh_run(), LossScaler::default());
    let snapshot = Snapshot::load(stored("snapshot-1.safetensors")).unwrap();
    sgd.set_rate(9.0);
    snapshot.restore(&dev, &mut w, &mut sgd).unwrap();
    snapshot.restore_scaler(&mut scaler).unwrap();
    step_on_square(&mut w, &mut sgd);
    assert_eq!((w.0.tensor().item(), snapshot.note("epoch").ok(), scaler.factor()), (0.4375, Some(1), 512.0));
    assert_eq!(dev.random_state(), Cpu::seeded(7).random_state());
}

#[test]
fn a_resumed_run_equals_an_unbroken_one_bit_for_bit() {
    let folder = tempfile::tempdir().unwrap();
    let run = |seed, epochs, resume: bool| {
        let dev = Cpu::seeded(seed);
        let (ids, labels) = (dev.arange(0i64, 10, 1), dev.tensor_from_vec([0i64, 1].repeat(5), (10,)));
        let mut model =
            (Embedding::new(&dev, 10, 4), Dropout::new(0.3), BatchNorm::new(&dev, 4), Linear::new(&dev, 4, 2));
        let mut adam = Adam::adamw(0.05);
        if resume {
            Snapshot::load(folder.path().join("run")).unwrap().restore(&dev, &mut model, &mut adam).unwrap();
        }
        for _ in 0..epochs {
            for (ids, labels) in Batches::shuffled((&ids, &labels), 4) {
                let gradients = model.grad(|model| model.forward(&ids).cross_entropy(&labels));
                adam.step(&mut model, &gradients);
            }
            adam.set_rate(adam.rate() * 0.7);
        }
        Snapshot::of(&dev, &model, &adam).unwrap().save(folder.path().join("run")).unwrap();
        values(&model)
    };
    let (unbroken, halfway) = (run(1, 4, false), run(1, 2, false));
    assert_ne!(halfway, unbroken);
    assert_eq!(run(99, 2, true), unbroken);
}

#[test]
fn a_load_lists_every_misfit_and_leaves_the_model_untouched() {
    let dev = Cpu::default();
    let mut model = [(); 2].map(|()| Linear::new(&dev, 2, 2));
    let (before, mut state) = (values(&model), [(); 2].map(|()| Linear::new(&dev, 2, 2)).state().unwrap());
    state.remove("0.bias");
    state.insert("stray", &dev.tensor(1.0));
    state.insert("1.weight", &dev.tensor([1.0f32]));
    state.insert("1.bias", &dev.tensor([1, 2]));
    assert_refused(
        model.load_state(&state),
        &["missing: 0.bias", "extra: stray", "1.weight is f32 [1], not f32 [2, 2]", "1.bias is i32"],
    );
    assert_eq!(values(&model), before);
}

#[test]
fn a_snapshot_of_another_optimizer_or_version_changes_nothing() {
    let (dev, folder, (mut w, _)) = (Cpu::default(), tempfile::tempdir().unwrap(), fresh_run());
    let (before, path) = ((values(&w), dev.random_state()), stored("snapshot-1.safetensors"));
    assert_refused(
        Snapshot::load(&path).unwrap().restore(&dev, &mut w, &mut Adam::new(0.1)),
        &["0.exp_avg", "0.momentum_buffer"],
    );
    assert_eq!((values(&w), dev.random_state()), before);

    let mut file = NamedTensors::load_safetensors(&dev, &path).unwrap();
    file.metadata_mut().insert("shapewise.snapshot".into(), "4".into());
    file.save_safetensors(folder.path().join("later")).unwrap();
    assert_refused(Snapshot::load(folder.path().join("later")), &["later", "version 4"]);
}

#[test]
fn a_tied_weight_is_stored_once_and_loads_by_any_name() {
    let (dev, w) = (Cpu::default(), Param::from(Cpu::default().tensor(1.0f32)));
    let (mut model, mut state) = ((w.share(), w), NamedTensors::new());
    assert_eq!(values(&model), [("0".into(), vec![1.0])]);
    state.insert("1", &dev.tensor(f16::from_f32(2.0)));
    model.load_state(&state).unwrap();
    assert_eq!(model.0.tensor().item(), 2.0);
    state.insert("0", &dev.tensor(3.0));
    assert_refused(model.load_state(&state), &["1 differs from 0"]);
}

#[test]
fn views_and_awkward_text_survive_a_save() {
    let (dev, mut file, mut named) = (Cpu::default(), Vec::new(), NamedTensors::new());
    named.insert("a\"}\n\\é", &dev.tensor([[1, 2, 3], [4, 5, 6]]).t());
    named.metadata_mut().insert("\"".into(), "\0".into());
    named.write_safetensors(&mut file).unwrap();
    let loaded = NamedTensors::read_safetensors(&dev, Cursor::new(file)).unwrap();
    assert_eq!(loaded.get::<Rank2<3, 2>, i32>("a\"}\n\\é").unwrap().array(), [[1, 4], [2, 5], [3, 6]]);
    assert_eq!(loaded.metadata(), named.metadata());
    named.insert("__metadata__", &dev.tensor(1));
    assert_refused(named.write_safetensors(Vec::new()), &["__metadata__"]);
}

#[test]
fn a_header_that_claims_too_much_is_refused() {
    let cases = [("4294967296,4294967296", 0u64, 0), ("4", 16, 12), ("274877906944", 1 << 40, 0)];
    for (shape, claimed, present) in cases {
        let header = format!(r#"{{"x":{{"dtype":"F32","shape":[{shape}],"data_offsets":[0,{claimed}]}}}}"#);
        let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &vec![0; present]].concat();
        assert_refused(
            NamedTensors::read_safetensors(&Cpu::default(), Cursor::new(file)),
            &["not a valid safetensors file"],
        );
    }
}

/// `stored/write.py` builds the same model in PyTorch.
#[test]
fn a_pytorch_checkpoint_gives_pytorchs_output() {
    let dev = Cpu::default();
    let conv = Conv::new(&dev, 2, 4, Window::new((3, 2), (1, 1)).padding((1, 0)).groups(2));
    let mut model = (
        conv,
        BatchNorm::new(&dev, 4),
        Linear::new(&dev, 3, 6),
        LayerNorm::new(&dev, 6),
        RmsNorm::new(&dev, 6),
        MultiHeadAttention::new(&dev, 6, 2),
    );
    model.load(stored("pytorch-model.safetensors")).unwrap();
    model.eval();
    let run = NamedTensors::load_safetensors(&dev, stored("pytorch-run.safetensors")).unwrap();
    assert_close!(model.forward(run.get::<DynShape, f32>("x").unwrap()), run.get::<DynShape, f32>("y").unwrap());
}

#[test]
fn a_quantized_layer_is_saved_in_a_quarter_of_the_bytes_and_loads_whole() {
    use shapewise::nn::QuantizedLinear;
    let (dev, file) = (Cpu::default(), tempfile::NamedTempFile::with_suffix(".safetensors").unwrap());
    let small = QuantizedLinear::of(&Linear::new(&dev, 200, 300));
    small.save(file.path()).unwrap();
    assert!(std::fs::read(file.path()).unwrap().len() < 200 * 300 * 4 * 3 / 10);
    let (mut loaded, x) = (QuantizedLinear::new(&dev, 200, 300), dev.normal_of::<_, f32>((3, 200)));
    loaded.load(file.path()).unwrap();
    assert_eq!(loaded.forward(&x), small.forward(&x));
}
