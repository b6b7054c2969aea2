//! Solves and decompositions.
use crate::any::{Any, Input, each, map};
use crate::dense::ops;
use serde_json::Value as Json;
use shapewise::Result;
use shapewise::linalg::Triangle;

/// The ops with several results.
pub fn several(op: &str, inputs: &[Input], _: &Json) -> Option<Result<Vec<Any>>> {
    let results = |a: &Any| {
        each!([F32 F64] a, a => match op {
            "slogdet" => a.try_slogdet().map(|(sign, log)| vec![sign.into(), log.into()]),
            "qr" => a.try_qr().map(|(q, r)| vec![q.into(), r.into()]),
            "eigh" => a.try_eigh().map(|(values, vectors)| vec![values.into(), vectors.into()]),
            _ => a.try_svd().map(|(u, s, vt)| vec![u.into(), s.into(), vt.into()]),
        })
    };
    matches!(op, "slogdet" | "qr" | "eigh" | "svd").then(|| results(inputs[0].tensor()))
}

pub fn apply(op: &str, inputs: &[Input], attrs: &Json) -> Option<Result<Any>> {
    let (b, triangle) = (|| inputs[1].tensor(), if attrs["upper"] == true { Triangle::Upper } else { Triangle::Lower });
    ops!(op, [F32 F64] inputs[0], a, {
        "solve" => a.try_solve(b().like(a)),
        "solve_triangular" => a.try_solve_triangular(triangle, b().like(a)),
        "lstsq" => a.try_lstsq(b().like(a)),
        "inverse" => a.try_inverse(),
        "det" => a.try_det(),
        // As a step of a program.
        "slogdet" => a.try_slogdet().map(|(_, log)| log),
        "cholesky" => a.try_cholesky(),
        "eigvalsh" => a.try_eigvalsh(),
        "pinv" => a.try_pinv(),
        "matrix_exp" => a.try_matrix_exp(),
    })
}
