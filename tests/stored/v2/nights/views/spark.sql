-- tollspark views, format version 1. Each run rewrites this file.
CREATE OR REPLACE TEMPORARY VIEW tollspark_latest USING text OPTIONS (path 'file:///tmp/tollspark-nights/out/LATEST');
CREATE OR REPLACE TEMPORARY VIEW tollspark_index
  USING parquet OPTIONS (path 'file:///tmp/tollspark-nights/out/index', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_files (`run_id` STRING, `collection` STRING, `id` STRING, `source_id` STRING, `label_rank` INT, `score` FLOAT, `probabilities` ARRAY<FLOAT>, `confidence` FLOAT, `status` STRING, `scored_by` STRING, `model_id` STRING, `created_at` TIMESTAMP, `lang` STRING, `subject` STRING, `other_subjects` STRING, `former_id` STRING, `polarity` FLOAT, `theme` STRING, `text_key` BIGINT, `text` STRING)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-nights/out/runs/*/scores', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_runs AS
  SELECT * FROM tollspark_index WHERE run_id <= (SELECT max(trim(value)) FROM tollspark_latest);
CREATE OR REPLACE TEMPORARY VIEW tollspark_history AS
  SELECT s.*, try_cast(r.scale[s.label_rank] AS BIGINT) AS label, r.as_of,
         array_contains(r.stale, s.collection) AS stale
  FROM tollspark_files s JOIN tollspark_runs r ON s.run_id = r.run_id;
CREATE OR REPLACE TEMPORARY VIEW tollspark_current AS
  SELECT `run_id`, `collection`, `id`, `source_id`, `label_rank`, `score`, `probabilities`, `confidence`, `status`, `scored_by`, `model_id`, `created_at`, `lang`, `subject`, `other_subjects`, `former_id`, `polarity`, `theme`, `text_key`, `text`, label, as_of, stale FROM (
    SELECT *, row_number() OVER (PARTITION BY collection, id ORDER BY run_id DESC) AS _age FROM tollspark_history
  ) h WHERE _age = 1 AND NOT EXISTS (
    SELECT 1 FROM tollspark_history n WHERE n.collection = h.collection AND n.former_id = h.id AND n.run_id > h.run_id
  );
CREATE OR REPLACE TEMPORARY VIEW tollspark_shares_files (`run_id` STRING, `collection` STRING, `label_rank` INT, `n_posts` BIGINT, `share_counted` DOUBLE, `share` DOUBLE, `low` DOUBLE, `high` DOUBLE)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-nights/out/runs/*/history/shares', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_shares AS
  SELECT s.run_id, s.collection, try_cast(r.scale[s.label_rank + 0] AS BIGINT) AS label, s.label_rank, s.n_posts, s.share_counted, s.share, s.low, s.high
  FROM tollspark_shares_files s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE TEMPORARY VIEW tollspark_trends_files (`run_id` STRING, `collection` STRING, `day` DATE, `label_rank` INT, `n_posts` BIGINT, `share_counted` DOUBLE, `share` DOUBLE, `low` DOUBLE, `high` DOUBLE, `change` DOUBLE, `change_low` DOUBLE, `change_high` DOUBLE, `partial` BOOLEAN)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-nights/out/runs/*/history/trends', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_trends AS
  SELECT s.run_id, s.collection, s.day, try_cast(r.scale[s.label_rank + 0] AS BIGINT) AS label, s.label_rank, s.n_posts, s.share_counted, s.share, s.low, s.high, s.change, s.change_low, s.change_high, s.partial
  FROM tollspark_trends_files s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE TEMPORARY VIEW tollspark_themes_files (`run_id` STRING, `collection` STRING, `day` DATE, `theme` STRING, `n_posts` BIGINT, `n_negative` BIGINT)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-nights/out/runs/*/history/themes', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_themes AS
  SELECT s.run_id, s.collection, s.day, s.theme, s.n_posts, s.n_negative
  FROM tollspark_themes_files s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
CREATE OR REPLACE TEMPORARY VIEW tollspark_events_files (`run_id` STRING, `collection` STRING, `day` DATE, `kind` STRING, `size` DOUBLE, `kinds` ARRAY<STRING>, `partial` BOOLEAN, `n_posts` BIGINT, `usual_posts` BIGINT, `net_sentiment` DOUBLE, `usual_net_sentiment` DOUBLE, `words` ARRAY<STRING>, `themes` ARRAY<STRING>, `example_ids` ARRAY<STRING>, `found_in` STRING)
  USING parquet OPTIONS (path 'file:///tmp/tollspark-nights/out/runs/*/events', ignoreMissingFiles 'true');
CREATE OR REPLACE TEMPORARY VIEW tollspark_events AS
  SELECT s.run_id, s.collection, s.day, s.kind, s.size, s.kinds, s.partial, s.n_posts, s.usual_posts, s.net_sentiment, s.usual_net_sentiment, s.words, s.themes, s.example_ids, s.found_in
  FROM tollspark_events_files s JOIN tollspark_runs r ON s.run_id = r.run_id
  WHERE NOT EXISTS (
    SELECT 1 FROM tollspark_runs n WHERE n.run_id > r.run_id AND array_contains(n.collections, s.collection)
  );
