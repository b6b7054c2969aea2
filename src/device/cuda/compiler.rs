//! From source to machine code, with NVRTC and a cache on disk.
use super::library::{Wanted, functions};
use crate::device::gpu::cache;
use cudarc::nvrtc::sys::{nvrtcProgram as Program, nvrtcResult as Status};
use std::ffi::{CStr, CString, c_char};
use std::ptr;

/// The first with `--minimal`, which halves the time that a kernel takes to compile.
const OLDEST: (i32, i32) = (12, 4);
/// The first with `__grid_constant__` and 32 KiB of arguments.
const OLDEST_ARCHITECTURE: i32 = 70;

const NVRTC: Wanted = Wanted {
    name: "NVRTC, the kernel compiler,",
    file: |major| if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") },
    package: "nvidia-cuda-nvrtc",
    symbol: "nvrtcVersion",
};

type Strings = *const *const c_char;

functions!(Nvrtc -> Status {
    version = nvrtcVersion(*mut i32, *mut i32);
    count_architectures = nvrtcGetNumSupportedArchs(*mut i32);
    architectures = nvrtcGetSupportedArchs(*mut i32);
    create = nvrtcCreateProgram(*mut Program, *const c_char, *const c_char, i32, Strings, Strings);
    compile = nvrtcCompileProgram(Program, i32, Strings);
    cubin_size = nvrtcGetCUBINSize(Program, *mut usize);
    cubin = nvrtcGetCUBIN(Program, *mut u8);
    log_size = nvrtcGetProgramLogSize(Program, *mut usize);
    log = nvrtcGetProgramLog(Program, *mut u8);
    destroy = nvrtcDestroyProgram(*mut Program);
});

pub(super) struct Compiler {
    pub(super) version: (i32, i32),
    pub(super) architecture: i32,
    pub(super) path: String,
    nvrtc: Nvrtc,
    options: String,
}

impl Nvrtc {
    /// Its version, if it can compile our kernels for `sm_{architecture}`.
    fn version_for(&self, architecture: i32) -> Result<(i32, i32), String> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: each pointer is to an `i32`.
        check(unsafe { (self.version)(&mut major, &mut minor) })?;
        if (major, minor) < OLDEST {
            return Err(format!("version {major}.{minor} is older than {}.{}", OLDEST.0, OLDEST.1));
        }
        // SAFETY: as above.
        check(unsafe { (self.count_architectures)(&mut count) })?;
        let mut known = vec![0; count as usize];
        // SAFETY: there is space for as many as it just said.
        check(unsafe { (self.architectures)(known.as_mut_ptr()) })?;
        known.retain(|&known| known >= OLDEST_ARCHITECTURE);
        if !known.contains(&architecture) {
            return Err(format!("the GPU is sm_{architecture}, and version {major}.{minor} knows only {known:?}"));
        }
        Ok((major, minor))
    }
}

impl Compiler {
    /// A compiler for `sm_{architecture}` that suits a driver for CUDA `driver`, or why there is none.
    pub(super) fn new(architecture: i32, driver: i32) -> Result<Self, String> {
        let ((version, nvrtc), path) = NVRTC.find(driver, |library| {
            let nvrtc = Nvrtc::of(library)?;
            Ok((nvrtc.version_for(architecture)?, nvrtc))
        })?;
        // A real architecture gives machine code, where a driver would refuse the PTX of a newer NVRTC. Without
        // `--fmad=false`, `a * b + c` would round once here and twice on the CPU.
        let options = format!("--gpu-architecture=sm_{architecture} --std=c++17 --fmad=false --minimal");
        Ok(Self { version, architecture, path, nvrtc, options })
    }

    pub(super) fn cubin(&self, source: &str) -> Result<Vec<u8>, String> {
        let key = format!("// NVRTC {:?} {}\n{source}", self.version, self.options);
        cache::get_or_make(&key, || self.compile(source)).map_err(|why| format!("{}: {why}", self.path))
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        let for_c = |text| CString::new(text).expect("generated text has no NUL");
        let (source, options) = (for_c(source), self.options.split(' ').map(for_c).collect::<Vec<_>>());
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (nvrtc, mut program, none) = (&self.nvrtc, ptr::null_mut(), ptr::null());
        // SAFETY: the texts outlive `program`, which is destroyed last of all, and each buffer has the size asked for.
        unsafe {
            check((nvrtc.create)(&mut program, source.as_ptr(), c"shapewise.cu".as_ptr(), 0, none, none))?;
            let fetch = |size: unsafe extern "C" fn(_, _) -> _, contents: unsafe extern "C" fn(_, _) -> _| {
                let mut len = 0;
                check(size(program, &raw mut len))?;
                let mut bytes = vec![0u8; len];
                check(contents(program, bytes.as_mut_ptr())).map(|()| bytes)
            };
            let cubin = match check((nvrtc.compile)(program, options.len() as i32, options.as_ptr())) {
                Ok(()) => fetch(nvrtc.cubin_size, nvrtc.cubin),
                Err(error) => {
                    let log = fetch(nvrtc.log_size, nvrtc.log).unwrap_or_default();
                    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default();
                    Err(format!("{error}: {}", log.to_string_lossy().trim()))
                }
            };
            check((nvrtc.destroy)(&mut program)).and(cubin)
        }
    }
}

fn check(status: Status) -> Result<(), String> {
    if status == Status::NVRTC_SUCCESS { Ok(()) } else { Err(format!("NVRTC failed with {status:?}")) }
}
