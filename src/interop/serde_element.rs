//! One element of a tensor, as serde reads and writes it.
//!
//! serde's own `f32` reads 1e39 as infinity, and JSON writes NaN and the infinities as `null`, which cannot be read back.
use crate::dtype::{Dtype, Kind};
use serde::de::{self, Unexpected, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;
use std::marker::PhantomData;

/// An `f32` or an `f64` that is not finite is a string in a text format. Any other element is serialized as usual.
pub(super) struct Element<E>(pub(super) E);

impl<E: Dtype + Serialize> Serialize for Element<E> {
    fn serialize<Z: Serializer>(&self, serializer: Z) -> Result<Z::Ok, Z::Error> {
        let value = self.0.cast::<f64>();
        if matches!(E::KIND, Kind::F32 | Kind::F64) && !value.is_finite() && serializer.is_human_readable() {
            return serializer.collect_str(&value);
        }
        self.0.serialize(serializer)
    }
}

impl<'de, E: Dtype + Deserialize<'de>> Deserialize<'de> for Element<E> {
    fn deserialize<Z: Deserializer<'de>>(deserializer: Z) -> Result<Self, Z::Error> {
        let float = FloatVisitor(PhantomData);
        match E::KIND {
            Kind::F32 | Kind::F64 if deserializer.is_human_readable() => deserializer.deserialize_any(float),
            Kind::F32 => deserializer.deserialize_f32(float),
            _ => E::deserialize(deserializer),
        }
        .map(Self)
    }
}

struct FloatVisitor<E>(PhantomData<E>);

impl<E: Dtype> FloatVisitor<E> {
    fn parsed(text: &str) -> Option<E> {
        if E::KIND == Kind::F32 { text.parse().ok().map(E::from_f32) } else { text.parse().ok().map(E::from_f64) }
    }
}

impl<E: Dtype> Visitor<'_> for FloatVisitor<E> {
    type Value = E;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "a number that fits in {}", E::KIND)
    }

    fn visit_f64<Z: de::Error>(self, value: f64) -> Result<E, Z> {
        // Digits that became an `f64` halfway between two `f32`s could be rounded again, to the wrong one.
        let is_halfway = value.to_bits() % (1 << 29) == 1 << 28;
        let element = is_halfway.then(|| Self::parsed(&value.to_string())).flatten().unwrap_or(E::from_f64(value));
        if value.is_finite() && element.cast::<f64>().is_infinite() {
            return Err(Z::invalid_value(Unexpected::Float(value), &self));
        }
        Ok(element)
    }

    fn visit_f32<Z: de::Error>(self, value: f32) -> Result<E, Z> {
        Ok(E::from_f32(value))
    }

    fn visit_i64<Z: de::Error>(self, value: i64) -> Result<E, Z> {
        Ok(E::from_i64(value))
    }

    fn visit_u64<Z: de::Error>(self, value: u64) -> Result<E, Z> {
        Ok(if E::KIND == Kind::F32 { E::from_f32(value as f32) } else { E::from_f64(value as f64) })
    }

    fn visit_str<Z: de::Error>(self, text: &str) -> Result<E, Z> {
        let is_word = !text.contains(|sign: char| sign.is_ascii_digit());
        let element = Self::parsed(text).filter(|element| is_word || element.cast::<f64>().is_finite());
        element.ok_or_else(|| Z::invalid_value(Unexpected::Str(text), &self))
    }
}
