"""The N of each built-in family's dataset ids, which end in -vN, where it is not 0."""

# Whatever changes the data of a family's shipped teacher raises its number.
DATA_VERSIONS = {
    "ant-dir": 1,
    "ant-dir-uniform": 1,
    "cheetah-dir": 1,
    "cheetah-ls": 1,
    "cheetah-speed": 1,
    "cheetah-vel": 1,
    "finger-ls": 1,
    "finger-speed": 1,
    "hopper-mass": 1,
    "hopper-params": 1,
    "point-robot": 1,
    "walker-friction": 1,
    "walker-ls": 1,
    "walker-params": 1,
    "walker-speed": 1,
}
