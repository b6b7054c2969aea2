// NVRTC, by way of g++. `DEVICE_HEADER` is the path of device.h.
#include "stand_in.h"
#include <nvrtc.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

struct _nvrtcProgram {
    std::string source, log, cubin;
};

namespace {
constexpr int ARCHITECTURES[] = {75, 80, 86, 89, 90, 100, 120};

// The sanitizer has every load and store call memory.cpp.
constexpr char COMMAND[] =
    "g++ -std=c++17 -O0 -pipe -w -shared -fPIC -nostdlib -s -fvisibility=hidden -ffp-contract=off -fno-exceptions "
    "-fno-asynchronous-unwind-tables -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0 "
    "--param asan-stack=0 --param asan-globals=0 -DSTAND_IN_KERNEL -include '" DEVICE_HEADER "'";

std::string contents(const std::string& path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

std::string between(const std::string& text, const char* open, const char* close) {
    const size_t start = text.find(open) + std::string(open).size();
    return text.substr(start, text.find(close, start) - start);
}

// Turns `asm("a.b %0, %1;" : "=f"(x) : "h"(y));` into `ptx_a_b(x, y);`.
std::string as_call(const std::string& line) {
    const size_t start = line.find("(\"") + 2;
    std::string call = "ptx_" + line.substr(start, line.find_first_of(" ;", start) - start), operands;
    std::replace(call.begin(), call.end(), '.', '_');
    for (size_t open = line.find("\"("); open != line.npos; open = line.find("\"(", open + 1)) {
        size_t end = open + 2;
        for (int depth = 1; depth > 0; end++) depth += (line[end] == '(') - (line[end] == ')');
        operands += (operands.empty() ? "" : ", ") + line.substr(open + 1, end - open - 1);
    }
    return call + "(" + operands + ");";
}

// Replaces the assembly, and adds an `Entry` for each kernel.
std::string for_the_host(const std::string& source) {
    std::istringstream lines(source);
    std::string body, entries = "struct Entry { void (*run)(const void*); unsigned long args_bytes, max_threads; };\n";
    for (std::string line; getline(lines, line); body += line + "\n") {
        const bool is_tiled = line.rfind("TILED ", 0) == 0;
        if (line.find("asm(\"") != line.npos || line.find("asm volatile(\"") != line.npos) line = as_call(line);
        else if (line.rfind("extern __shared__", 0) == 0) line.clear();
        else if (is_tiled || line.rfind("KERNEL ", 0) == 0) {
            const std::string name = between(line, " ", "("), args = between(line, "ARGS(", ")");
            entries += "[[gnu::visibility(\"default\")]] Entry stand_in_" + name + " = {[](const void* args) { " + name +
                       "(*static_cast<const " + args + "*>(args)); }, sizeof(" + args + "), " + (is_tiled ? "32 * WARPS" : "THREADS") + "};\n";
        }
    }
    return body + entries;
}
}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) { return *major = setting("STAND_IN_NVRTC", 130) / 10, *minor = setting("STAND_IN_NVRTC", 130) % 10, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(ARCHITECTURES), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetSupportedArchs(int* all) { return std::copy_n(ARCHITECTURES, std::size(ARCHITECTURES), all), NVRTC_SUCCESS; }

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char*, int headers, const char* const*,
                               const char* const*) {
    if (!program || !source || headers != 0) return NVRTC_ERROR_INVALID_INPUT;
    return *program = new _nvrtcProgram{source, "", ""}, NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
    if (!program || !*program) return NVRTC_ERROR_INVALID_PROGRAM;
    delete *program;
    return *program = nullptr, NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
    if (!program) return NVRTC_ERROR_INVALID_PROGRAM;
    // The options stay with the source, for the real NVRTC to judge later.
    std::string recorded = "//";
    int architecture = 0;
    for (int i = 0; i < count; i++) {
        recorded += " " + std::string(options[i]);
        sscanf(options[i], "--gpu-architecture=sm_%d", &architecture);
    }
    if (!std::count(std::begin(ARCHITECTURES), std::end(ARCHITECTURES), architecture)) return NVRTC_ERROR_INVALID_OPTION;
    recorded += "\n" + program->source;

    trace("compile");
    std::string folder = std::filesystem::temp_directory_path() / "stand-in-XXXXXX";
    if (!mkdtemp(folder.data())) return NVRTC_ERROR_INTERNAL_ERROR;
    std::ofstream(folder + "/kernel.cpp") << "#define __CUDA_ARCH__ " << 10 * architecture << "\n" << for_the_host(program->source);
    const bool failed = system(("cd '" + folder + "' && exec " + COMMAND + " kernel.cpp -o kernel.so 2>log").c_str());
    const std::string library = contents(folder + "/kernel.so");
    program->log = contents(folder + "/log");
    std::filesystem::remove_all(folder);
    if (failed) return NVRTC_ERROR_COMPILATION;

    Image image;
    image.architecture = architecture, image.source_bytes = recorded.size(), image.library_bytes = library.size();
    program->cubin = std::string(reinterpret_cast<char*>(&image), sizeof image) + recorded + library;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) { return *size = program->cubin.size(), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* to) { return program->cubin.copy(to, std::string::npos), NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) { return *size = program->log.size() + 1, NVRTC_SUCCESS; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* to) { return to[program->log.copy(to, std::string::npos)] = 0, NVRTC_SUCCESS; }
