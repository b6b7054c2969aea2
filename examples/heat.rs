//! Heat flows from the hot top edge of a plate, whose other edges are kept cold. The result is saved as a picture.
use clap::Parser;
use shapewise::prelude::*;
use std::fs::File;
use std::path::PathBuf;

const SIDE: usize = 200;

type Plate = Tensor<Rank2<SIDE, SIDE>>;

#[derive(Parser)]
struct Options {
    #[arg(long, default_value_t = 20_000)]
    steps: usize,
    /// The PNG file to write.
    #[arg(long, default_value = "heat.png")]
    out: PathBuf,
}

/// Moves each inner point towards the mean of its four neighbours.
fn step(mut plate: Plate) -> Plate {
    let (inner, before, after) = (|| 1..SIDE - 1, ..SIDE - 2, 2..);
    let neighbours = plate.slice((before, inner()))
        + plate.slice((after.clone(), inner()))
        + plate.slice((inner(), before))
        + plate.slice((inner(), after));
    let change = (neighbours - plate.slice((inner(), inner())) * 4.0) * 0.24;
    // The views are gone by now, so this writes in place.
    plate.add_at((inner(), inner()), change);
    plate
}

/// From black through red and yellow to white, as a red, green and blue byte for each point.
fn colours(plate: &Plate) -> Vec<u8> {
    let channels = plate.unsqueeze::<2>() * 3.0 - plate.device().tensor([0.0f32, 1.0, 2.0]);
    (channels.clamp(0.0, 1.0) * 255.0).round().to_dtype().into_vec()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::parse();
    let file = File::create(&options.out).map_err(|error| format!("{}: {error}", options.out.display()))?;

    let mut plate: Plate = Cpu::default().zeros();
    plate.assign((..1, ..), 1.0);
    // `compile` records one step, and fuses its arithmetic into one pass over the plate.
    let steps = options.steps;
    let plate = compile(move |start: Plate| scan(&start, steps, |plate, ()| (step(plate), ())).0).call(&plate);
    // By symmetry, it tends to a quarter.
    println!("the temperature at the centre is {:.3}", plate[[SIDE / 2, SIDE / 2]]);

    let mut picture = png::Encoder::new(file, SIDE as u32, SIDE as u32);
    picture.set_color(png::ColorType::Rgb);
    let mut writer = picture.write_header()?;
    writer.write_image_data(&colours(&plate))?;
    Ok(writer.finish()?)
}
