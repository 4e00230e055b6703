from .keys import Key as Key
from .model import Result as Result
from .model import ScoredTask as ScoredTask
