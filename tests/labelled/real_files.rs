//! Files that metatensor wrote, with the sums that it computed. They are not part of the repository: `SHAPEWISE_MTS`
//! names their folder. Each is also written back to `target/tmp/mts`, for `tools/check_metatensor.py` to read.
use serde_json::Value as Json;
use shapewise::labelled::{Labels, TensorBlock, TensorMap};
use shapewise::prelude::*;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn assert_sums(block: &TensorBlock, want: &Json, place: &str) {
    let of_gradients = block.gradients().map(|(name, gradient)| (gradient, &want["gradients"][name]));
    for (block, want) in of_gradients.chain([(block.clone(), &want["values"])]) {
        let values = block.values().flatten();
        let weights = Vec::from_iter((0..values.len()).map(|i| (i % 7 + 1) as f64 / 8.0));
        let weighted = &values * values.device().tensor_from_vec(weights, values.shape());
        for (name, terms) in [("abs_sum", values.abs()), ("sum", values), ("weighted_sum", weighted)] {
            let [sum, scale] = [name, "abs_sum"].map(|name| want[name].as_f64().unwrap());
            let got = terms.sum().item();
            assert!((got - sum).abs() <= 1e-12 * scale, "{place}: {name} is {got}, not {sum}");
        }
    }
}

fn assert_shapes(block: &TensorBlock, want: &Json) {
    assert_eq!(Json::from(block.values().dims()), want["shape"]);
    let shapes = block.gradients().map(|(name, gradient)| (name, Json::from(gradient.values().dims())));
    assert_eq!(Json::from_iter(shapes), want["gradient_shapes"]);
}

#[test]
#[ignore = "needs SHAPEWISE_MTS"]
fn real_files_give_their_sums() {
    let (dev, folder) = (Cpu::default(), PathBuf::from(env::var_os("SHAPEWISE_MTS").expect("SHAPEWISE_MTS is set")));
    let expected: Json = serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let files = |kind: &str| expected[kind].as_object().filter(|files| !files.is_empty()).unwrap();
    let [stored, deflated] =
        ["stored", "deflated"].map(|how| Path::new(env!("CARGO_TARGET_TMPDIR")).join("mts").join(how));
    [&stored, &deflated].into_iter().try_for_each(fs::create_dir_all).unwrap();

    for (name, want) in files("tensor_maps") {
        let map: TensorMap = TensorMap::load_mts(&dev, folder.join(name)).unwrap();
        assert_eq!((&Json::from(map.keys().names()), &Json::from(map.len())), (&want["key_names"], &want["n_blocks"]));
        let results = [("map", map.clone()), ("multiply", &map * &map), ("divide", &map / (&map * &map + 1.0))];
        for (i, (key, block)) in map.iter().enumerate() {
            let want = &want["blocks"][i];
            assert_eq!(Json::from(key), want["key"]);
            assert_shapes(&block, want);
            results.iter().for_each(|(op, got)| assert_sums(&got.block(i), &want[op], &format!("{name} {op} {key:?}")));
        }
        map.save_mts(stored.join(name)).unwrap();
        map.save_mts_compressed(deflated.join(name)).unwrap();
    }
    for (name, want) in files("blocks") {
        let block = TensorBlock::load_mts(&dev, folder.join(name)).unwrap();
        assert_shapes(&block, want);
        assert_sums(&block, want, name);
        block.save_mts(stored.join(name)).unwrap();
        block.save_mts_compressed(deflated.join(name)).unwrap();
    }
    for (name, want) in files("labels") {
        let labels = Labels::load_mts(folder.join(name)).unwrap();
        assert_eq!((&Json::from(labels.names()), &Json::from(labels.len())), (&want["names"], &want["count"]));
        labels.save_mts(stored.join(name)).unwrap();
    }
}
