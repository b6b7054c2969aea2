//! A model as a table.
use crate::nn::Parts;
use crate::nn::param::state::Persistence;
use crate::tensor::example;
use foldhash::HashMap;
use std::fmt;

/// What [`Module::summary`](crate::nn::Module::summary) gives. It prints a row for each part, under the modules that hold it.
/// A tied weight counts once, and a buffer does not count. Making one reads no values.
#[doc = example!(
    "use shapewise::nn::{Linear, Relu};"
    ""
    "let mut model = (Linear::new(&dev, 784, 128), Relu, Linear::new(&dev, 128, 10).without_bias());"
    "model.0.freeze();"
    "let lines = ["
    "    \"Name      Shape       Type  Parameters\","
    "    \"0                              100,480\","
    "    \"  weight  [128, 784]  f32      100,352  frozen\","
    "    \"  bias    [128]       f32          128  frozen\","
    "    \"2                                1,280\","
    "    \"  weight  [10, 128]   f32        1,280\","
    "    \"101,760 parameters, of which 1,280 are trainable; 397.5 KiB\","
    "];"
    "assert_eq!(model.summary().to_string(), lines.join(\"\\n\"));"
)]
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Summary {
    rows: Vec<Row>,
    /// How many numbers the parameters hold.
    pub parameters: usize,
    /// How many of those are not frozen.
    pub trainable: usize,
    /// The memory of the parameters and the buffers.
    pub bytes: usize,
}

#[derive(Clone, Debug, Default)]
struct Row {
    /// The last part of its name, indented by its depth.
    label: String,
    shape: String,
    kind: &'static str,
    count: usize,
    note: String,
}

impl Summary {
    pub(super) fn of(parts: Parts) -> Self {
        let (mut summary, mut first_names) = (Self::default(), HashMap::<u64, &str>::default());
        // The modules that hold the present part: the name of each, and its row.
        let mut open: Vec<(&str, usize)> = Vec::new();
        for (position, (name, param)) in
            parts.params.iter().enumerate().filter(|(_, (_, param))| param.persistence != Persistence::AsText)
        {
            let path: Vec<_> = name.split('.').collect();
            let parents = &path[..path.len() - 1];
            open.truncate(open.iter().zip(parents).take_while(|((open, _), parent)| open == *parent).count());
            let label = |depth: usize| format!("{}{}", "  ".repeat(depth), path[depth]);
            for (depth, parent) in parents.iter().enumerate().skip(open.len()) {
                open.push((parent, summary.rows.len()));
                summary.rows.push(Row { label: label(depth), ..Row::default() });
            }

            let (data, len) = (param.lock(), param.dims.iter().fold(1, |len: usize, &size| len.saturating_mul(size)));
            let tied_to = first_names.get(&data.cell_id).copied();
            first_names.entry(data.cell_id).or_insert(name);
            let (count, note) = match tied_to {
                Some(first) => (0, format!("tied to {first}")),
                None if !param.is_parameter => (0, "buffer".into()),
                None => (len, if data.frozen { "frozen".into() } else { String::new() }),
            };
            let add = |total: &mut usize, more: usize| *total = total.saturating_add(more);
            open.iter().for_each(|&(_, row)| add(&mut summary.rows[row].count, count));
            add(&mut summary.parameters, count);
            add(&mut summary.trainable, if data.frozen || parts.is_in_average(position) { 0 } else { count });
            add(&mut summary.bytes, if tied_to.is_some() { 0 } else { len.saturating_mul(param.kind.size()) });
            let (shape, kind) = (format!("{:?}", param.dims), param.kind.name());
            summary.rows.push(Row { label: label(parents.len()), shape, kind, count, note });
        }
        summary
    }
}

/// With commas between the thousands.
fn grouped(count: usize) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

fn memory(bytes: usize) -> String {
    match bytes.max(1).ilog(1024).min(3) {
        0 => format!("{bytes} bytes"),
        power => {
            format!("{:.1} {}", bytes as f64 / 1024f64.powi(power as i32), ["KiB", "MiB", "GiB"][power as usize - 1])
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let cells =
            |row: &Row| [row.label.clone(), row.shape.clone(), row.kind.into(), grouped(row.count), row.note.clone()];
        let header = ["Name", "Shape", "Type", "Parameters", ""].map(String::from);
        let table: Vec<_> = [header].into_iter().chain(self.rows.iter().map(cells)).collect();
        let [names, shapes, kinds, counts] =
            [0, 1, 2, 3].map(|column| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
        for [name, shape, kind, count, note] in &table {
            let line = format!("{name:names$}  {shape:shapes$}  {kind:kinds$}  {count:>counts$}  {note}");
            writeln!(f, "{}", line.trim_end())?;
        }
        let (parameters, trainable) = (grouped(self.parameters), grouped(self.trainable));
        write!(f, "{parameters} parameters, of which {trainable} are trainable; {}", memory(self.bytes))
    }
}
