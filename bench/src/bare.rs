//! What the GPU gives with no tensor library: the driver's own copy, and one call of cuBLAS.
use crate::case::{Case, Square, numbers};
use cudarc::cublas::{result as blas, sys::cublasOperation_t::CUBLAS_OP_N as AS_IT_IS};
use cudarc::driver::{result as driver, sys};
use std::error::Error;

pub fn setup(workload: &str, square: Square) -> Option<Case> {
    ["copy", "matmul"]
        .contains(&workload)
        .then(|| case(workload == "copy", square).unwrap_or_else(|error| panic!("{error}")))
}

/// Its buffers last as long as the process, which runs one workload.
fn case(copy: bool, Square { rows, cols }: Square) -> Result<Case, Box<dyn Error>> {
    // This names what is missing, where the bindings would panic.
    shapewise::Cuda::new(0)?;
    let mut result = vec![0f32; rows * if copy { cols } else { rows }];
    // SAFETY: the context stays current, each buffer has the size that is copied or multiplied, and the host waits
    // for each copy before it drops or reads its own side.
    unsafe {
        sys::cuCtxPushCurrent_v2(driver::primary_ctx::retain(driver::device::get(0)?)?).result()?;
        let stream = driver::stream::create(driver::stream::StreamKind::NonBlocking)?;
        let upload = |values: &[f32]| {
            let address = driver::malloc_async(stream, size_of_val(values))?;
            driver::memcpy_htod_async(address, values, stream)?;
            driver::stream::synchronize(stream).map(|()| address)
        };
        let (a, b, out) = (upload(&numbers(rows * cols, 0))?, upload(&numbers(rows * cols, 1))?, upload(&result)?);
        let handle = blas::create_handle()?;
        blas::set_stream(handle, stream.cast())?;
        let (m, k) = (i32::try_from(rows)?, i32::try_from(cols)?);
        let run = move |count: usize| {
            for _ in 0..count {
                if copy {
                    driver::memcpy_dtod_async(out, a, 4 * rows * cols, stream).unwrap();
                } else {
                    blas::sgemm(handle, AS_IT_IS, AS_IT_IS, m, m, k, &1.0, b as _, m, a as _, k, &0.0, out as _, m)
                        .unwrap();
                }
            }
            driver::stream::synchronize(stream).unwrap();
        };
        run(1);
        driver::memcpy_dtoh_async(&mut result, out, stream)?;
        driver::stream::synchronize(stream)?;
        Ok(Case { run: Box::new(run), result })
    }
}
