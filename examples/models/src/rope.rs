//! The rotary frequencies that a Llama's `config.json` asks for.
use crate::Result;
use crate::settings::Settings;
use serde_json::json;
use std::f64::consts::TAU;

/// For each pair of a head's elements, the angle that one position adds. `context` is the longest text.
pub(crate) fn frequencies(config: &mut Settings, head_width: usize, context: usize) -> Result<Vec<f64>> {
    // transformers 4 has `rope_scaling` and `rope_theta`. Version 5 has `rope_parameters`, and prefers the older form.
    let (old, new) = (config.section("rope_scaling")?, config.section("rope_parameters")?);
    let mut rope = if old.keys().next().is_some() { old } else { new };
    let base: f64 = rope.take("rope_theta")?.or(config.take("rope_theta")?).unwrap_or(10_000.0);
    let original = "original_max_position_embeddings";
    let first_context: f64 = config.take(original)?.or(rope.take(original)?).unwrap_or(context as f64);
    config.only(json!({ "partial_rotary_factor": 1, "rope_interleaved": false }))?;
    rope.only(json!({ "partial_rotary_factor": 1 }))?;

    let pairs = head_width / 2;
    let plain = (0..pairs).map(|pair| base.powf(-(pair as f64) / pairs as f64));
    let frequencies: Vec<_> = match rope.take::<String>("rope_type")?.or(rope.take("type")?).as_deref() {
        None | Some("default") => plain.collect(),
        Some("linear") => {
            let factor: f64 = rope.require("factor")?;
            plain.map(|frequency| frequency / factor).collect()
        }
        // A pair that turned often in the first context stays as it is, and one that turned seldom is slowed.
        Some("llama3") => {
            let factor: f64 = rope.require("factor")?;
            let (seldom, often): (f64, f64) = (rope.require("low_freq_factor")?, rope.require("high_freq_factor")?);
            let kept = |frequency: f64| ((first_context * frequency / TAU - seldom) / (often - seldom)).clamp(0.0, 1.0);
            plain.map(|frequency| frequency * (kept(frequency) + (1.0 - kept(frequency)) / factor)).collect()
        }
        Some(other) => {
            return Err(rope.error(format!("rope_type is {other}, and only default, linear and llama3 are supported")));
        }
    };
    if !frequencies.iter().all(|&frequency| frequency > 0.0 && frequency.is_finite()) {
        return Err(rope.error("rope_theta and the factors of the rotary frequencies must be above 0"));
    }
    rope.finish().map(|()| frequencies)
}
