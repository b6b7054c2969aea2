//! Whole programs, written as a user would write them. They must need no annotation or bound beyond those shown.
mod generic;
mod physics;
mod transformer;
mod unet;
