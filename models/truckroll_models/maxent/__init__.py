"""Maximum entropy grammars with hidden structure."""

from .fitting import DEFAULT_EPOCHS, Fit, fit
from .grammar import Grammar, Prior
from .reading import Reader, read_csv
from .tableaux import Input, Output, TableauError, Tableaux
from .writing import write_brief, write_epochs, write_full, write_successes

__all__ = [
    "DEFAULT_EPOCHS",
    "Fit",
    "Grammar",
    "Input",
    "Output",
    "Prior",
    "Reader",
    "TableauError",
    "Tableaux",
    "fit",
    "read_csv",
    "write_brief",
    "write_epochs",
    "write_full",
    "write_successes",
]
