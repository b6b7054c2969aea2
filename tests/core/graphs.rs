//! The graph behind a tensor: how it prints, how it is freed, and how shares of a gradient are added.
use shapewise::prelude::*;
use std::thread;

#[test]
fn a_graph_prints_each_value_once_with_its_operands() {
    let x = Cpu::default().tensor([[1.0f32, 2.0]]).traced();
    let y = x.exp();
    let graph = (&y * y.roll::<1>(1) + x.detach()).graph();
    let text = "%0: f32[1, 2] = leaf\n\
                %1: f32[1, 2] = exp(%0)\n\
                %2: f32[1, 2] = roll(%1) { axis: 1, shift: 1 }\n\
                %3: f32[1, 2] = mul(%1, %2)\n\
                %4: f32[1, 2] = add(%3, constant)";
    assert_eq!(graph.to_string(), text);
    let dot = graph.to_dot();
    let edges: Vec<_> = dot.lines().map(str::trim).filter(|line| line.contains("->")).collect();
    assert_eq!(edges, ["n0 -> n1;", "n1 -> n2;", "n1 -> n3;", "n2 -> n3;", "n3 -> n4;"]);
}

#[test]
fn a_users_name_for_an_op_stays_text() {
    let x = Cpu::default().tensor(1.0f32).traced();
    let graph = custom_gradient("a\"]; b\n\\N &lt;", &x, |x| x, |_, _, cotangent| cotangent).graph();
    assert_eq!(graph.to_string().lines().count(), 2);
    assert!(
        graph.to_dot().contains(r#"  n1 [label="%1: f32[]\na\"]; b \\N &amp;lt;(%0, constant)"];"#),
        "{}",
        graph.to_dot()
    );
}

#[test]
fn a_long_chain_of_closures_drops_on_a_small_stack() {
    let w = Cpu::default().tensor(0.5f32).traced();
    let step = |h, _| checkpoint((&w, &h), |(w, h)| (w * h.detach()).tanh());
    let by_inputs = (0..20_000).fold(w.clone(), step);
    let holding = |h: Tensor<Rank0, f32, Cpu, Traced>, _| {
        custom_gradient("holds", &w, |w| w, move |_, _, cotangent| cotangent * &h)
    };
    let by_captures = (0..20_000).fold(w.clone(), holding);
    assert!(
        thread::Builder::new().stack_size(256 << 10).spawn(|| drop((by_inputs, by_captures))).unwrap().join().is_ok()
    );
}

#[test]
fn a_weight_that_a_long_loop_uses_loses_no_share() {
    let w = Cpu::default().tensor(bf16::ONE).traced();
    let total = (0..4_096).map(|_| w.to_dtype::<f32>()).reduce(|a, b| a + b).unwrap();
    assert_eq!(total.backward().get(&w).item(), bf16::from_f32(4_096.0));
}
