"""How typed values travel as JSON. Other packages use `model.codec` and `model.shapes` instead.

| Module      | Its job |
|-------------|---------|
| `forms`     | Reads annotations into a graph of forms, which the other modules walk. |
| `jsonio`    | Writes and reads JSON, through msgspec and pydantic. |
| `exactness` | Tests quickly that a value has exactly its annotated types. |
| `shortcuts` | Says which checks such a value may skip. |
| `hints`     | Notes what JSON leaves out, such as a time's zone, and puts it back. |
| `positions` | Points a hint at the items of a collection. |
| `stand_ins` | Names and finds the classes that equal a built-in value. |
| `members`   | Finds the member of a union that a value belongs to. |
| `fit`       | Measures how well plain JSON fits a form. |
| `unions`    | Reads the unions that msgspec cannot. |
"""
