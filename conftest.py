from importlib.util import find_spec

# PyTorch is an extra that the tests do not install.
collect_ignore = [] if find_spec("torch") else ["graphseg/torch"]
