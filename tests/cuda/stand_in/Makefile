# Builds the stand-in into OUT, against the headers in CUDA. Each library has a folder, so a test can leave one out.
CXXFLAGS = -std=c++17 -O2 -Wall -Wextra -Werror -isystem $(CUDA)/include
LIBRARY = mkdir -p $(@D) && $(CXX) $(CXXFLAGS) -shared -fPIC -Wl,-z,nodelete,-soname,$(@F) -o $@ $(filter-out %.h,$^)
DRIVER = $(OUT)/driver/libcuda.so.1
LIBRARIES = $(DRIVER) $(OUT)/nvrtc/libnvrtc.so.13 $(OUT)/cublas/libcublasLt.so.13

all: $(OUT)/refusals

# Kernels take their mathematical functions from the driver's libm.
$(DRIVER): driver.cpp memory.cpp threads.cpp stand_in.h device.h
	$(LIBRARY) -Wl,--no-as-needed -lm && ln -sf $(@F) $(basename $@)

$(OUT)/nvrtc/libnvrtc.so.13: nvrtc.cpp stand_in.h device.h
	$(LIBRARY) -DDEVICE_HEADER='"$(CURDIR)/device.h"' && ln -sf $(@F) $(basename $@)

$(OUT)/cublas/libcublasLt.so.13: cublas.cpp cublas.h stand_in.h $(DRIVER)
	$(LIBRARY) && ln -sf $(@F) $(basename $@)

$(OUT)/refusals: refusals.cpp $(LIBRARIES)
	$(CXX) $(CXXFLAGS) -O0 -o $@ $^
