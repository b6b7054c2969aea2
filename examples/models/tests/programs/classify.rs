//! timm's settings.
use crate::folder::{Folder, assert_refused};
use serde_json::json;

#[test]
fn a_setting_that_is_not_followed_is_refused() {
    let cases = [
        (json!({ "model_args": { "output_stride": 8 } }), "model_args.output_stride is 8"),
        (json!({ "model_args": { "act_layer": "silu" } }), "model_args.act_layer is \"silu\""),
        (json!({ "model_args": { "global_pool": "max" } }), "model_args.global_pool is \"max\""),
        (json!({ "model_args": { "block_args": { "attn_layer": "se" } } }), "model_args.block_args is not supported"),
        (json!({ "pretrained_cfg": { "label_offset": 1 } }), "pretrained_cfg.label_offset is 1"),
        (json!({ "pretrained_cfg": { "crop_mode": "border" } }), "in pretrained_cfg.crop_mode"),
        (json!({ "pretrained_cfg": { "input_size": [1, 8, 8] } }), "input_size has 1 channels"),
        (json!({ "pretrained_cfg": { "gamma": 2 } }), "pretrained_cfg.gamma is not supported"),
        // These are accepted, so that it is the weights which are found wanting.
        (json!({ "model_args": { "output_stride": 32, "drop_rate": 0.1 } }), "tensors do not fit config.json"),
    ];
    for (settings, cause) in cases {
        let config =
            json!({ "architecture": "resnet18", "num_classes": 10, "pretrained_cfg": { "input_size": [3, 8, 8] } });
        let folder = Folder::new(config, &[]).with("config.json", settings).with("image.pgm", "P2 1 1 255 7\n".into());
        assert_refused(folder.run(env!("CARGO_BIN_EXE_classify"), &["image.pgm"]), cause);
    }
}
