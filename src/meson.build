cc = meson.get_compiler('c')

# The kernels use GNU C's vectors, which MSVC lacks. On Windows, GCC misaligns them on the stack.
is_windows = host_machine.system() == 'windows'
if cc.get_argument_syntax() != 'gcc' or (is_windows and cc.get_id() != 'clang')
  error('blm needs GCC or Clang, and on Windows Clang: set the environment variable CC to clang')
endif
# Clang's own runtime detects the CPU, and on Windows it is linked only on request.
runtime_args = is_windows ? ['--rtlib=compiler-rt'] : []

numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()

numpy_random = cc.find_library('npyrandom', dirs: numpy_include / '..' / '..' / 'random' / 'lib')

# ISO C mode does not fuse multiply-add unless asked, and errno keeps sqrt from vectorising.
float_args = ['-ffp-contract=fast', '-fno-math-errno']

# The inner loops are written once and compiled for each instruction set.
instruction_sets = {'baseline': ['-DLANES=2']}
dispatch_args = []
if host_machine.cpu_family() == 'x86_64' and cc.links(
  'int main(void) { return __builtin_cpu_supports("avx512f"); }',
  args: runtime_args,
  name: 'run-time CPU detection',
)
  instruction_sets += {
    'avx2': ['-DLANES=4', '-mavx2', '-mfma'],
    'avx512': ['-DLANES=8', '-mavx512f', '-mavx512dq', '-mavx512vl', '-mfma'],
  }
  dispatch_args += '-DBLM_X86_KERNELS'
endif

kernels = []
foreach name, flags : instruction_sets
  kernels += static_library(
    name, 'simd/kernels.c',
    c_args: float_args + flags + ['-DKERNELS=blm_kernels_' + name],
    gnu_symbol_visibility: 'hidden',
  )
endforeach

# SciPy 1.18 names the integer type of its BLAS; before that it is always int.
has_blas_int = run_command(
  py, '-c',
  'import pathlib, scipy; print("blas_int" in pathlib.Path(scipy.__file__).with_name("linalg").joinpath("cython_blas.pxd").read_text())',
  check: true,
).stdout().strip() == 'True'
configure_file(
  input: 'blas_int.pxd.in',
  output: 'blas_int.pxd',
  configuration: {
    'DEFINITION': has_blas_int ? 'from scipy.linalg.cython_blas cimport blas_int' : 'ctypedef int blas_int',
  },
)

py.extension_module(
  '_core', ['_core.pyx', 'simd/dispatch.c'],
  cython_args: [
    '--module-name', 'blm._core',
    '-X', 'freethreading_compatible=False',  # streams rely on the GIL
    '-I', meson.current_build_dir(),
    '-X', 'boundscheck=' + get_option('boundscheck').to_string('True', 'False'),
  ],
  c_args: float_args + dispatch_args + [
    '-I' + numpy_include,
    '-DBLM_GUARD_BUFFERS=@0@'.format(get_option('guard_buffers').to_int()),
    '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION',
  ],
  dependencies: [numpy_random, cc.find_library('m', required: false)],
  link_args: runtime_args,
  link_with: kernels,
  install: true,
  subdir: 'blm',
)
