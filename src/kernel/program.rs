//! A formula as straight-line code, which is what a device runs.
use super::graph::{Graph, Id, Node, Prim};

/// `registers[result] = prim(registers[args])`. A primitive of fewer than three arguments repeats its last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub(crate) prim: Prim,
    pub(crate) args: [usize; 3],
    pub(crate) result: usize,
    /// Whether the next instruction alone reads the result, so that it need not be stored.
    pub(crate) passes_on: bool,
}

/// A program works on numbered registers: first its inputs, then its constants, then its temporaries. A temporary that
/// holds an output is written once, so a device may put it straight in the output's memory.
#[derive(Debug)]
pub struct Program {
    pub(crate) inputs: usize,
    pub(crate) constants: Vec<f64>,
    pub(crate) temporaries: usize,
    pub(crate) instructions: Vec<Instruction>,
    /// The register of each output.
    pub(crate) outputs: Vec<usize>,
    /// Bit `i` is set if input `i` is read.
    pub(crate) reads: u64,
    /// An op whose derivative is needed and unknown. Such a program must not run.
    pub(crate) missing: Option<&'static str>,
}

impl Program {
    pub(super) fn new(graph: &Graph, inputs: usize, outputs: &[Id]) -> Self {
        let (graph, outputs) = needed_values(graph, outputs);
        let (constants, instructions) = (Vec::new(), Vec::with_capacity(graph.nodes.len()));
        let mut program =
            Self { inputs, constants, temporaries: 0, instructions, outputs: Vec::new(), reads: 0, missing: None };

        let mut registers = vec![0; graph.nodes.len()];
        let mut last_use = vec![0; graph.nodes.len()];
        for (id, node) in graph.nodes.iter().enumerate() {
            match *node {
                Node::Input(input) => (registers[id], program.reads) = (input, program.reads | 1 << input),
                Node::Constant(bits) => {
                    registers[id] = program.first_temporary();
                    program.constants.push(f64::from_bits(bits));
                }
                Node::Missing(op) => program.missing = Some(op),
                Node::Apply(_, args) => args.into_iter().for_each(|arg| last_use[arg as usize] = id),
                Node::Alias(_) | Node::Stated(_) => unreachable!("`needed_values` removes these"),
            }
        }
        outputs.iter().for_each(|&output| last_use[output as usize] = usize::MAX);

        let mut free = Vec::new();
        for (id, node) in graph.nodes.iter().enumerate() {
            let Node::Apply(prim, args) = *node else { continue };
            for arg in args.map(|arg| arg as usize) {
                if last_use[arg] == id && registers[arg] >= program.first_temporary() {
                    last_use[arg] = 0;
                    free.push(registers[arg]);
                }
            }
            let next = (id + 1..graph.nodes.len()).find(|&next| matches!(graph.nodes[next], Node::Apply(..)));
            let passes_on = next == Some(last_use[id]);
            let reused = if last_use[id] == usize::MAX { None } else { free.pop() };
            registers[id] = reused.unwrap_or(program.first_temporary() + program.temporaries);
            program.temporaries += usize::from(reused.is_none());
            let args = args.map(|arg| registers[arg as usize]);
            program.instructions.push(Instruction { prim, args, result: registers[id], passes_on });
        }
        program.outputs = outputs.iter().map(|&output| registers[output as usize]).collect();
        program
    }

    pub(crate) fn first_temporary(&self) -> usize {
        self.inputs + self.constants.len()
    }

    /// Whether output `i` may be written over input `i`: an instruction computes the output, and no later one reads
    /// the input.
    pub(crate) fn may_overwrite(&self, i: usize) -> bool {
        let made = self.instructions.iter().position(|instruction| instruction.result == self.outputs[i]);
        !self.outputs.contains(&i)
            && made.is_some_and(|made| {
                self.instructions[made + 1..].iter().all(|instruction| !instruction.args.contains(&i))
            })
    }

    pub(crate) fn reads_input(&self, input: usize) -> bool {
        self.reads >> input & 1 == 1
    }
}

/// The values that `outputs` need, without the nodes that matter only to differentiation.
fn needed_values(graph: &Graph, outputs: &[Id]) -> (Graph, Vec<Id>) {
    let mut needed = vec![false; graph.nodes.len()];
    outputs.iter().for_each(|&output| needed[output as usize] = true);
    for id in (0..needed.len()).rev() {
        if needed[id] {
            graph.operands(id as Id).into_iter().flatten().for_each(|arg| needed[arg as usize] = true);
        }
    }
    let mut values = Graph::default();
    let mut renamed = vec![0; needed.len()];
    for id in (0..needed.len()).filter(|&id| needed[id]) {
        renamed[id] = match (graph.nodes[id], graph.operands(id as Id)) {
            (Node::Apply(prim, args), _) => values.intern(Node::Apply(prim, args.map(|arg| renamed[arg as usize]))),
            (_, Some([same, ..])) => renamed[same as usize],
            (leaf, None) => values.intern(leaf),
        };
    }
    (values, outputs.iter().map(|&output| renamed[output as usize]).collect())
}
