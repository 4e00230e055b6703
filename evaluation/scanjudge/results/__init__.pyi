from .model import Key as Key
from .model import Result as Result
from .model import TaskResult as TaskResult
