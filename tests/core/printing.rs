use shapewise::prelude::*;

#[test]
fn small_tensors_print_whole_and_aligned() {
    let dev = Cpu::default();
    let cases = [
        (dev.tensor([[1, -20], [300, 4]]).to_string(), "[[  1, -20],\n [300,   4]]"),
        (dev.tensor([[[1], [2]], [[3], [4]]]).to_string(), "[[[1],\n  [2]],\n\n [[3],\n  [4]]]"),
        (dev.tensor([1.0f32, 1e30, f32::NAN]).to_string(), "[ 1.0, 1e30,  NaN]"),
        (format!("{:.2}", dev.tensor([true, false])), "[ true, false]"),
        (format!("{:?}", dev.tensor([f16::ONE]).traced()), "Tensor<[1], f16, traced> [1.0]"),
    ];
    cases.iter().for_each(|(got, want)| assert_eq!(got, want));
}

#[test]
fn large_tensors_show_their_ends_and_read_nothing_else() {
    let dev = Cpu::default();
    assert_eq!(dev.arange(0, 2000, 1).to_string(), "[   0,    1,    2, ..., 1997, 1998, 1999]");
    let row = "[7, 7, 7, ..., 7, 7, 7]";
    let rows = [row; 3].join(",\n ");
    assert_eq!(dev.tensor(7).broadcast_to((1 << 30, 1 << 30)).to_string(), format!("[{rows},\n ...,\n {rows}]"));
    let whole = format!("{:#}", dev.arange(0, 2000, 1));
    assert!(whole.contains("1000,") && whole.lines().all(|line| line.len() <= 100));
}
