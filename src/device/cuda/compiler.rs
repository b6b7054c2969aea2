//! From source to machine code, with NVRTC and a cache on disk.
use super::cache;
use cudarc::nvrtc::result::{self, NvrtcError};
use cudarc::nvrtc::sys;
use std::ffi::{CStr, CString};

/// The first with `--minimal`, which halves the time that a kernel takes to compile.
const OLDEST: (i32, i32) = (12, 4);
/// The first with `__grid_constant__` and 32 KiB of arguments.
const OLDEST_ARCHITECTURE: i32 = 70;

pub(super) struct Compiler {
    pub(super) version: (i32, i32),
    pub(super) architecture: i32,
    options: Vec<String>,
}

impl Compiler {
    /// A compiler for `sm_{architecture}`, or why there is none.
    pub(super) fn new(architecture: i32) -> Result<Self, String> {
        const INSTALL: &str = "install the CUDA 13 toolkit or the Python package nvidia-cuda-nvrtc, \
                               and put the folder of libnvrtc on the library path";
        // SAFETY: loading the library runs only its own initializers.
        if !unsafe { sys::is_culib_present() } {
            return Err(format!("NVRTC, the kernel compiler, was not found; {INSTALL}"));
        }
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the library is there, and each pointer is to an `i32`.
        unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result().map_err(failed)?;
        if (major, minor) < OLDEST {
            return Err(format!("NVRTC {major}.{minor} is older than {}.{}; {INSTALL}", OLDEST.0, OLDEST.1));
        }
        // SAFETY: as above.
        unsafe { sys::nvrtcGetNumSupportedArchs(&mut count) }.result().map_err(failed)?;
        let mut known = vec![0; count as usize];
        // SAFETY: there is room for as many as it just said.
        unsafe { sys::nvrtcGetSupportedArchs(known.as_mut_ptr()) }.result().map_err(failed)?;
        known.retain(|&known| known >= OLDEST_ARCHITECTURE);
        if !known.contains(&architecture) {
            return Err(format!(
                "it is sm_{architecture}, and NVRTC {major}.{minor} compiles these kernels only for {known:?}; \
                 install an NVRTC that knows this GPU, or use another GPU"
            ));
        }
        // A real architecture gives machine code, where a driver would refuse the PTX of a newer NVRTC. Without
        // `--fmad=false`, `a * b + c` would round once here and twice on the CPU.
        let options = format!("--gpu-architecture=sm_{architecture} --std=c++17 --fmad=false --minimal");
        Ok(Self { version: (major, minor), architecture, options: options.split(' ').map(String::from).collect() })
    }

    pub(super) fn cubin(&self, source: &str) -> Result<Vec<u8>, String> {
        let key = format!("// NVRTC {:?} {}\n{source}", self.version, self.options.join(" "));
        cache::get_or_make(&key, || self.compile(source))
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        let source = CString::new(source).expect("generated source has no NUL");
        let program = result::create_program(&source, Some(c"shapewise.cu")).map_err(failed)?;
        // SAFETY: `program` and its source live until it is destroyed, last of all, and `cubin` has the size asked for.
        unsafe {
            let cubin = result::compile_program(program, &self.options).and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut cubin = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result().map(|()| cubin)
            });
            let cubin = cubin.map_err(|error| {
                let log = result::get_program_log(program).unwrap_or_default();
                let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
                format!("{}: {}", failed(error), log.to_string_lossy().trim())
            });
            result::destroy_program(program).map_err(failed).and(cubin)
        }
    }
}

fn failed(error: NvrtcError) -> String {
    format!("NVRTC failed with {:?}", error.0)
}
