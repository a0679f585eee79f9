g2g_add_module(_mst module.cpp)
# Functions that pass wide vectors are private to the module, so their calling convention does not matter.
target_compile_options(_mst PRIVATE -Wno-psabi)
