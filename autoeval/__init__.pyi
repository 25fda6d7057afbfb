from .errors import (
    AutoEvalError as AutoEvalError,
    CapReached as CapReached,
    InputError as InputError,
    RunError as RunError,
)
from .judges.generative.readout import GenerativeJudge as GenerativeJudge
from .judges.on_texts import OpenJudge as OpenJudge, open_judge as open_judge
from .lens import Lens as Lens
from .runtime.files import read_record as read_record
from .version import VERSION as VERSION
