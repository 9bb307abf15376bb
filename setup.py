from pathlib import Path

from setuptools import find_packages, setup

NAME = "goalflow_ros"

setup(
    name=NAME,
    version="0.1.0",
    description="GoalFlow motion planner for ROS 2, with trajectory validation",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=find_packages(include=[NAME, f"{NAME}.*"]),
    package_data={
        NAME: [
            "models/compact/*",
            "model/compact/graphs/*",
            "messages/definitions/*/msg/*.msg",
            "replay/report/*",
            "common/*.xml",
            "py.typed",
        ]
    },
    data_files=[
        ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
        (f"share/{NAME}", ["package.xml"]),
        (f"share/{NAME}/hook", ["resource/executable_path.dsv"]),  # see colcon.pkg
        (f"share/{NAME}/launch", [str(path) for path in Path("launch").glob("*.launch.py")]),
        (f"share/{NAME}/config", [str(path) for path in Path("config").iterdir()]),
    ],
    install_requires=[
        'backports.zstd; python_version < "3.14"',
        "joblib>=1.4",
        "numba>=0.59",
        "numpy>=1.22",
        "onnxruntime>=1.20",
        "opencv-python-headless>=4.8",
        # torch requires a setuptools that is incompatible with Ubuntu 22.04's packaging 21.3 in `colcon build`.
        "packaging>=24.2",
        "pillow>=10",
        "pydantic>=2.7,<3",
        "pyproj>=3.3",
        "pyyaml>=5.4",
        "rich>=13",
        "rosbags>=0.11.9,<0.12",
        "safetensors>=0.4",
        "scipy>=1.8",
        "shapely>=2",
        # NVIDIA's builds are pre-releases. On a Jetson, PyPI's build must never replace JetPack's.
        'torch>=2.5.0a0; "tegra" not in platform_release',
        'torch; "tegra" in platform_release',
        "transforms3d>=0.4.2",
        "typer>=0.12",
    ],
    extras_require={
        "sim": ["eclipse-sumo>=1.20", "embreex>=2.17", "libsumo>=1.20", "shapely>=2.1", "sumolib>=1.20"],
        "train": ["tensorboard>=2.14"],
        "export": ["onnx>=1.17", "onnxscript>=0.5", "torch>=2.9"],
        "ray": ["ray>=2.30"],
        "argoverse": ["pyarrow>=15"],
        "carla": ['carla==0.9.16; platform_machine == "x86_64" and python_version < "3.13"'],
        "test": ["hypothesis", "pytest"],
    },
    entry_points={
        "console_scripts": [
            f"goalflow = {NAME}.cli.main:main",
            f"planner_node = {NAME}.ros.planner_node:main",
            f"follower_node = {NAME}.ros.follower_node:main",
            f"validator_node = {NAME}.ros.validator_node:main",
            f"latching_node = {NAME}.ros.latching_node:main",
            f"carla_adapter = {NAME}.ros.carla_adapter:main",
        ]
    },
    zip_safe=False,
)
