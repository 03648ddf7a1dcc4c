// Lets torch's CUDA library read the card's compute capability, so that torch itself chooses a kernel for attention.
#pragma once

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <string_view>

namespace card {

// `cudaDeviceProp`, whose beginning is the same in CUDA 12 and 13.
inline struct {
  char before[360];
  int major, minor;
  char after[4096];
} properties;

inline void* get_properties() { return &properties; }
inline int8_t count_devices() { return 1; }

// The library calls even its own functions through a table of addresses, in which this one is replaced.
template <typename Function>
void redirect(const link_map& library, std::string_view symbol, Function* replacement) {
  ElfW(Addr) tables[DT_NUM] = {};
  for (const ElfW(Dyn)* entry = library.l_ld; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag < DT_NUM) tables[entry->d_tag] = entry->d_un.d_ptr;
  }
  auto* symbols = reinterpret_cast<const ElfW(Sym)*>(tables[DT_SYMTAB]);
  auto* names = reinterpret_cast<const char*>(tables[DT_STRTAB]);
  auto* calls = reinterpret_cast<const ElfW(Rela)*>(tables[DT_JMPREL]);
  for (size_t at = 0; at < tables[DT_PLTRELSZ] / sizeof(*calls); at++) {
    if (symbol != names + symbols[ELF64_R_SYM(calls[at].r_info)].st_name) continue;
    uintptr_t slot = library.l_addr + calls[at].r_offset, page = getpagesize();
    if (mprotect(reinterpret_cast<void*>(slot / page * page), page, PROT_READ | PROT_WRITE) == 0) {
      *reinterpret_cast<Function**>(slot) = replacement;
    }
  }
}

inline void show_properties(int major, int minor) {
  properties.major = major;
  properties.minor = minor;
  void* handle = dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD);  // a CPU build of torch has none
  link_map* library = nullptr;
  if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &library) != 0) return;
  redirect(*library, "_ZN2at4cuda26getCurrentDevicePropertiesEv", get_properties);
  redirect(*library, "_ZN2at4cuda19getDevicePropertiesEa", get_properties);
  redirect(*library, "_ZN3c104cuda12device_countEv", count_devices);
}

}  // namespace card
