CREATE TABLE IF NOT EXISTS questions (
    question_id bigint PRIMARY KEY,
    title text NOT NULL,
    link text NOT NULL,
    score integer NOT NULL,
    is_answered boolean NOT NULL,
    day date NOT NULL
)
