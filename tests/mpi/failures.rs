use crate::{as_rank, assert_says, launch, on_ranks};
use shapewise::distributed::DataParallel;
use shapewise::nn::{Batches, Init, Linear, Param};
use shapewise::optim::{Sgd, Snapshot};
use shapewise::prelude::*;
use std::process::{self, Command};
use std::time::Duration;
use std::{fs, thread};

#[test]
fn models_that_differ_name_the_parameter() {
    on_ranks(&[2, 3], |group, _| {
        let (dev, odd) = (Cpu::default(), group.rank() == 1);
        let layer = |outputs: usize| Linear::new(&dev, 2, outputs);
        let mut frozen = layer(3);
        frozen.freeze();
        let cases = [
            (
                vec![layer(3), layer(4)],
                r#""1.weight" of f32 [3, 2], but rank 1 has parameter "1.weight" of f32 [4, 2]"#,
            ),
            (vec![layer(3), layer(3).without_bias()], r#""1.bias" of f32 [3], which rank 1 lacks"#),
            (
                vec![layer(3), layer(3), layer(3)],
                r#"rank 1 has parameter "2.weight" of f32 [3, 2], which rank 0 lacks"#,
            ),
            (vec![layer(3), frozen], r#"rank 1 has frozen parameter "1.weight""#),
        ];
        for (other, expected) in cases {
            let mut model = if odd { other } else { vec![layer(3), layer(3)] };
            assert_says(DataParallel::new(group, &mut model, Sgd::new(0.1)), expected);
        }

        let mut model = layer(3);
        let mut sgd = DataParallel::new(group, &mut model, Sgd::new(0.1)).unwrap();
        let x = dev.zeros_of::<_, f32>((6 + usize::from(odd), 2));
        assert_says(sgd.try_shards(Batches::new(&x, 2)), "rank 1 has samples 0..7");
        let gradients = model.grad(|model| model.forward(sgd.shard(&x)).mean());
        assert_says(sgd.try_step(&mut model, &gradients), "rank 1 has batch 1 of 7 samples");
    });
}

#[test]
fn a_rank_that_leaves_early_fails_the_calls_of_the_others() {
    on_ranks(&[3], |group, _| {
        for _ in (0..2).filter(|_| group.rank() != 1) {
            assert_says(group.try_barrier(), "barrier: rank 1 has left the group");
        }
    });
}

fn kill_this_process() {
    Command::new("sh").args(["-c", &format!("kill -KILL {}", process::id())]).status().unwrap();
}

#[test]
fn a_rank_that_dies_ends_the_job_and_the_checkpoint_stays_whole() {
    const LEN: usize = 1 << 20;
    let is_rank = as_rank(|group, folder, fate| {
        let dev = Cpu::default();
        for step in 1..1000 {
            let model = Param::<_, f32>::new(&dev, (LEN,), Init::Constant(step.into()));
            let snapshot = Snapshot::of(&dev, &model, &Sgd::new(0.1)).unwrap().with_note("step", step);
            group.save(&snapshot, folder.join("run.safetensors")).unwrap();
            match (step, fate, group.rank()) {
                (2, "killed", 1) => kill_this_process(),
                (2, "panics", 1) => panic!("rank 1 gives up"),
                // The job must end though this rank makes no further call.
                (2, "panics", 2) => thread::sleep(Duration::from_secs(1000)),
                (2, "killed while saving", 0) => {
                    let folder = folder.to_owned();
                    thread::spawn(move || {
                        while fs::read_dir(&folder).unwrap().count() < 2 {}
                        kill_this_process();
                    });
                }
                _ => {}
            }
        }
    });
    let cases = [("killed", "signal 9"), ("panics", "rank 1 gives up"), ("killed while saving", "signal 9")];
    for (fate, expected) in cases.into_iter().filter(|_| !is_rank) {
        let folder = tempfile::tempdir().unwrap();
        let output = launch(3, folder.path(), fate).expect_err(fate);
        assert!(output.contains(expected), "{fate}:\n{output}");
        let snapshot = Snapshot::load(folder.path().join("run.safetensors")).unwrap();
        let step: f32 = snapshot.note("step").unwrap();
        assert!(step >= 2.0, "{fate}");
        assert!(snapshot.model().get::<(usize,), f32>("").unwrap().to_vec() == vec![step; LEN], "{fate}");
    }
}

#[test]
fn the_launcher_of_another_mpi_is_refused() {
    if std::env::var_os("PMI_SIZE").is_some() {
        return assert_says(shapewise::distributed::Group::init(), "started 2 processes (PMI_SIZE), but MPI sees one");
    }
    // What MPICH's `mpiexec -n 2` sets, and Open MPI ignores.
    let output = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .envs([("PMI_SIZE", "2"), ("PMI_RANK", "1")])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}
