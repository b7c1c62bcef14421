"""All SQL, the migrations, and every kind of connection."""
