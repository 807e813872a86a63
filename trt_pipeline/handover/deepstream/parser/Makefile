# Run it on the DeepStream host, since DeepStream's structs differ between its releases.
DEEPSTREAM ?= /opt/nvidia/deepstream/deepstream
CUDA ?= /usr/local/cuda
CXXFLAGS ?= -O2

PLUGINS := $(notdir $(wildcard plugins/*))

libparser.so: $(wildcard *.cpp *.h plugins/*)
	$(CXX) -std=c++17 -shared -fPIC -Wall -Wextra $(CXXFLAGS) $(CPPFLAGS) \
	    -isystem $(DEEPSTREAM)/sources/includes -isystem $(CUDA)/include $(wildcard *.cpp) -o $@ \
	    -Lplugins -Wl,-rpath,'$$ORIGIN/plugins',--no-as-needed $(addprefix -l:,$(PLUGINS))
