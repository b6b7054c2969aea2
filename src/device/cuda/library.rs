//! Loading NVRTC and cuBLAS. Several versions may be installed, and only some suit the driver.
use libloading::Library;
use std::ffi::c_void;

/// A struct of the functions of a library, which all give `$Status`.
macro_rules! functions {
    ($Table:ident -> $Status:ty { $($field:ident = $symbol:ident($($argument:ty),* $(,)?);)* }) => {
        struct $Table {
            $($field: unsafe extern "C" fn($($argument),*) -> $Status,)*
        }

        impl $Table {
            fn of(library: &libloading::Library) -> Result<Self, String> {
                let lacks = |_| "it lacks a function that is needed".to_string();
                // SAFETY: each has the signature of the library's header, and `find` never unloads what it accepts.
                Ok(unsafe { Self { $($field: *library.get(stringify!($symbol)).map_err(lacks)?,)* } })
            }
        }
    };
}
pub(super) use functions;

/// One of NVIDIA's libraries.
pub(super) struct Wanted {
    pub(super) name: &'static str,
    /// Its file for a major version of CUDA. The name without a version could be that of any old toolkit.
    pub(super) file: fn(i32) -> String,
    /// Its Python package for CUDA 13.
    pub(super) package: &'static str,
    /// One of its functions.
    pub(super) symbol: &'static str,
}

/// The major versions of CUDA whose interfaces are known here, newest first.
const MAJORS: [i32; 2] = [13, 12];

impl Wanted {
    /// Loads the newest version that works with a driver for CUDA `driver` and that `accept` takes. Returns `accept`'s
    /// result and the library's path.
    pub(super) fn find<T>(
        &self,
        driver: i32,
        accept: impl Fn(&Library) -> Result<T, String>,
    ) -> Result<(T, String), String> {
        let mut refusals = Vec::new();
        for major in MAJORS {
            let file = (self.file)(major);
            if major > driver {
                refusals.push(format!("{file} would need a driver for CUDA {major}"));
                continue;
            }
            // SAFETY: loading the library runs only its own initializers.
            let library = match unsafe { Library::new(file.as_str()) } {
                Ok(library) => Box::leak(Box::new(library)),
                Err(error) => {
                    refusals.push(std::error::Error::source(&error).map_or(file, ToString::to_string));
                    continue;
                }
            };
            // SAFETY: the address is only compared with those of the loaded files.
            let address = unsafe { library.get::<*const c_void>(self.symbol) }.map(|symbol| *symbol);
            let path = address.ok().and_then(path_of).unwrap_or(file);
            match accept(library) {
                Ok(accepted) => return Ok((accepted, path)),
                Err(why) => refusals.push(format!("{path}: {why}")),
            }
        }
        let (Self { name, package, .. }, major) = (self, driver.min(MAJORS[0]));
        Err(format!(
            "no usable {name} was found ({}); install the CUDA {major} toolkit or the Python package {package}{}, \
             and put the folder of {} on the library path",
            refusals.join("; "),
            if major == 12 { "-cu12" } else { "" },
            (self.file)(major),
        ))
    }
}

/// The loaded file that holds `address`.
#[cfg(target_os = "linux")]
fn path_of(address: *const c_void) -> Option<String> {
    // SAFETY: zeros are a valid `Dl_info`, whose name, once it is filled in, lasts while the file is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0)
            .then(|| std::ffi::CStr::from_ptr(info.dli_fname).to_string_lossy().into())
    }
}

#[cfg(not(target_os = "linux"))]
fn path_of(_: *const c_void) -> Option<String> {
    None
}
