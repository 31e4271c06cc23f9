project(
  'blm', 'c', 'cython',
  license: 'BSD-3-Clause',
  meson_version: '>=1.4',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

subdir('src')

# Meson excludes folders by exact path, so name the bytecode folder of every package.
bytecode = run_command(
  py, '-c',
  'import glob, sys; print(*glob.glob("**/__init__.py", root_dir=sys.argv[1], recursive=True))',
  meson.current_source_dir() / 'blm',
  check: true,
).stdout().replace('__init__.py', '__pycache__').split()
install_subdir(
  'blm',
  install_dir: py.get_install_dir(),
  exclude_directories: bytecode,
  # A core that was copied in among the sources would take the place of the one just built.
  exclude_files: '_core' + py.get_variable('EXT_SUFFIX'),
)
