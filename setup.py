"""detectron2 is not on PyPI, so it is not listed here: see environment.yml and docs/install.md."""

from setuptools import find_namespace_packages, find_packages, setup

CONFIG_FOLDERS = ["", *(f".{name}" for name in find_namespace_packages("configs"))]

setup(
    name="sgg_d2",
    version="0.1.0",
    description="Scene graph generation for detectron2: Iterative Message Passing and Schemata",
    python_requires=">=3.13",
    packages=find_packages(include=["sgg_d2*"]) + [f"sgg_d2.configs{folder}" for folder in CONFIG_FOLDERS],
    package_dir={"sgg_d2.configs": "configs"},
    package_data={"": ["*.yaml", "*.py", "templates/*", "*.safetensors", "py.typed"]},
    install_requires=[
        "filelock>=3.14",
        "h5py",
        "ijson>=3.1",
        "jinja2",
        "matplotlib",
        "networkx",
        "numpy",
        "pillow>=11.3",
        "pycocotools",
        "pyyaml",
        "safetensors",
        "scipy",
        "tabulate",
        "timm>=1.0.15",
        # detectron2 needs torch.jit.script, which 2.16 removed.
        "torch>=2.9,<2.16",
        "torchvision",
        "tqdm",
        "transformers>=5.17,<6",
    ],
    extras_require={
        # Not a requirement: pip would install it over a user's own build of OpenCV.
        "opencv": ["opencv-python-headless"],
        "onnx": ["onnx>=1.17", "onnxruntime>=1.20"],
        # All that `trackers` needs but OpenCV. Install it after this with --no-deps, or it replaces your OpenCV.
        "video": ["av", "rich", "supervision>=0.34"],
        "demo": ["scikit-image"],
        "dev": ["mypy", "playwright", "pytest", "ruff", "types-PyYAML", "types-tabulate", "types-tqdm"],
    },
    entry_points={"console_scripts": ["sgg-d2 = sgg_d2.cli:main"]},
)
