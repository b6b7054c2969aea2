//! Data-parallel training across processes and machines, on MPI. It needs the feature `mpi`.
//!
//! Every rank runs the same program. Started without `mpirun` or `srun`, the program is the only rank.
//! ```
//! use shapewise::distributed::{DataParallel, Group};
//! use shapewise::nn::{Batches, Linear};
//! use shapewise::optim::Sgd;
//! use shapewise::prelude::*;
//!
//! let (group, dev) = (Group::init()?, Cpu::default());
//! let (x, y) = (dev.tensor([[0.0f32], [1.0], [2.0]]), dev.tensor([[1.0f32], [3.0], [5.0]]));
//! let mut model = Linear::new(&dev, Const::<1>, Const::<1>);
//! let mut sgd = DataParallel::new(&group, &mut model, Sgd::new(0.1))?;
//! for _ in 0..200 {
//!     for (x, y) in sgd.shards(Batches::shuffled((&x, &y), 2)) {
//!         let gradients = model.grad(|model| model.forward(&x).mse(&y));
//!         sgd.step(&mut model, &gradients);
//!     }
//! }
//! assert!(model.forward(x).mse(&y).item() < 1e-6);
//! # Ok::<(), Error>(())
//! ```
mod buckets;
mod collectives;
mod cores;
mod group;
mod parallel;
mod rivals;
mod shards;
mod snapshots;
mod wire;

pub use collectives::Reduce;
pub use group::Group;
pub use parallel::DataParallel;
pub use shards::Shards;
